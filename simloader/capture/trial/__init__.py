"""A trial, from inside the program: stopping it, and keeping its files and accounts from harm."""
