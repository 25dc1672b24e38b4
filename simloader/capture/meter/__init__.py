"""Times each turn of the loop and each fetch, and writes them as rows."""
