"""All the names of `sketch.ndimage`, with a kernel or without."""

from sketch.imaging import borrowed, functions

ALL = sorted([*functions.__all__, *borrowed.NAMES])
