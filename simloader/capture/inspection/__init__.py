"""Looks into batches, datasets and source text, without running any of the user's code."""
