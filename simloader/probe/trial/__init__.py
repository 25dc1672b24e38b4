"""A trial, from outside: starting the program, ending it, and putting its files back."""
