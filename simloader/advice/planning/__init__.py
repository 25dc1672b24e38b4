"""What a node needs to keep its accelerators busy."""
