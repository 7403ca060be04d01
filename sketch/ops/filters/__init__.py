"""What the functions of `sketch.ndimage` mean: SciPy's arguments, as borders and stencils."""
