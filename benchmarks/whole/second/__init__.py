"""This is a held-out set of ten whole programs, written without sight of the compiler."""
