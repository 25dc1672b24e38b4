"""`simloader run`: a real run, and the process beside it that tunes its loaders."""
