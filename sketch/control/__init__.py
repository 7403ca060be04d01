"""Graphs with loops and parts, turned into routines of straight graphs. It knows no target."""
