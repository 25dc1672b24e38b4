"""Runs of the model with something changed, and how sure their results are."""
