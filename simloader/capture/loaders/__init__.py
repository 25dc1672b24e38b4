"""What the program does with its DataLoaders: their settings, their origin, and whether they train."""
