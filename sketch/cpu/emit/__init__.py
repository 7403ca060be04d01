"""Writes the C of a CPU kernel from its schedule."""
