"""Matplotlib figures and the GIF."""
