"""This process as the operating system and the interpreter see it."""
