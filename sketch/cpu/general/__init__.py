"""The general filter kernel, which takes its sizes and its taps from a table at run time."""
