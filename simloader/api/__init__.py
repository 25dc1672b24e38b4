"""The public functions and the run handle."""
