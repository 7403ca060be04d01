"""Moving and mixing the channels of interleaved pixels takes whole vectors, never single lanes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.fuzz.guards import guarded
from tests.fuzz.machine import runnable_targets
from tests.strict import strict_jit


def brighter_red(x):
    y = x.copy()
    y[..., 0] += 3
    return y


FUNCTIONS = {
    "swap": (3, lambda x: x[..., ::-1]),
    "swap before alpha": (4, lambda x: x[..., [2, 1, 0, 3]]),
    "drop alpha": (4, lambda x: x[..., 2::-1]),
    "add alpha": (3, lambda x: np.concatenate([x, np.full_like(x[..., :1], 9)], -1)),
    "stack": (3, lambda x: np.stack([x[..., 2], x[..., 0] + 1, x[..., 1]], -1)),
    "assign": (3, brighter_red),
    "under alpha": (4, lambda x: np.minimum(x[..., :3], x[..., 3:])),
    "brightest": (3, lambda x: x.max(-1)),
}
FIRST, *OTHERS = runnable_targets()
SETTINGS = [(FIRST, "float32"), (FIRST, "int64")] + [
    (t, d) for t in OTHERS for d in ("uint8", "float32")
]


@pytest.mark.parametrize(
    ("target", "dtype"),
    [(FIRST, "uint8"), *(pytest.param(*x, marks=pytest.mark.slow) for x in SETTINGS)],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_channels(name, target, dtype):
    channels, function = FUNCTIONS[name]
    for at_end in (True, False):
        x = guarded((41, 53, channels), dtype, at_end)
        x[...] = np.random.default_rng(0).integers(0, 256, x.shape)
        workload = strict_jit(function, target=target).workload(x)
        assert_array_equal(workload(x), function(x))
    if dtype == "uint8":
        assert "GATHER" not in workload.source and "SCATTER" not in workload.source
