"""What happened in a run, whether simulated or measured, and the figures that this alone gives."""
