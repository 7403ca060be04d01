"""Runs the turns of a loop with no recording, as generated Python that calls workloads."""
