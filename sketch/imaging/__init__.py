"""How the functions of `sketch.ndimage` record on tensors, and how they run on arrays."""
