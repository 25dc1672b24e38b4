"""What each command says: one file for each, with the function that turns its result into a layout."""
