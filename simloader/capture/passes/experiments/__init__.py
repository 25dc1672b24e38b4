"""Experiments that tell why a dataset is slow, or repeats itself. Each runs in a forked child."""
