"""Changing a loader while the program runs, and the cures that leave its batches as they are."""
