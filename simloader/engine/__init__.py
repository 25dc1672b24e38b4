"""The SimPy model of a DataLoader and its training loop."""
