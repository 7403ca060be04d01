"""What becomes of a loop in a jit function: its turns are folded, skipped, or left to NumPy."""
