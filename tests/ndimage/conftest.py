"""Has these tests reach the planned kernels, which small arrays otherwise would not."""

import pytest

from tests.ndimage.both_ways import both_ways


@pytest.fixture(autouse=True)
def kernels():
    """Each call on arrays runs a planned kernel, and the general one has to give the same bits."""
    with both_ways():
        yield
