"""The best loader settings, and what else would help."""
