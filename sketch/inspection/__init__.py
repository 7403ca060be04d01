"""A workload as text, as a profile and as a page."""
