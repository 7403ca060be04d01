"""SciPy's old spelling `ndimage.filters`, with all the names of `sketch.ndimage`."""

from sketch.imaging.borrowed import function_named as __getattr__  # noqa: F401
from sketch.imaging.functions import *  # noqa: F403
from sketch.imaging.names import ALL as __all__  # noqa: F401
