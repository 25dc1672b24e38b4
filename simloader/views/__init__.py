"""Ways to show a run."""
