"""What a run's figures mean: its bottleneck, its verdict, and where its waits come from."""
