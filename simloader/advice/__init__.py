"""What a prediction means: its range, its bottleneck and its findings."""
