"""One file for each kind of thing from which a loop gets its batches."""
