"""Faults and remarks, each with its detector and its sentence. An `in_` file lists those of one kind of run."""
