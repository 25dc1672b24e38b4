"""What a built-in reader had to pass over. The meter carries it out of the worker with the fetch that met it."""

problems: list[str] = []
