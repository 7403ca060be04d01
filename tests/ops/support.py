"""Short ways to run a function of tensors."""

import numpy as np

import sketch as sk
from sketch.ir.verify import verify
from sketch.recording import graph_of
from tests.interpreter import evaluate


def record(function, *arrays, layout=None):
    """A sketch of `function`, which returns a list of tensors. `layout` is the first input's."""
    sketch = sk.WorkloadSketch()
    inputs = [
        sketch.input(array.shape, array.dtype, None if index else layout)
        for index, array in enumerate(arrays)
    ]
    for tensor in function(*inputs):
        sketch.output(tensor)
    return sketch


def compiled(sketch, *arrays, **options):
    """Returns a list of the sketch's outputs, as its kernels compute them."""
    results = sketch.compile(**options)(*arrays)
    return list(results) if isinstance(results, tuple) else [results]


def interpreted(sketch, *arrays):
    """Returns a list of the sketch's outputs, as its primitives define them, with no compiler."""
    whole = graph_of(sketch)
    verify(whole.roots)
    return evaluate(whole, arrays)


def run_all(function, *arrays, layout=None, **options):
    return tuple(compiled(record(function, *arrays, layout=layout), *arrays, **options))


def run(function, *arrays, **options):
    return run_all(lambda *inputs: [function(*inputs)], *arrays, **options)[0]


def assert_like_numpy(function, *arrays, rtol=0, outputs_of=compiled):
    """`function` returns a list, and gives the same on tensors as on arrays."""
    with np.errstate(all="ignore"):
        wanted = [np.asarray(each) for each in function(*arrays)]
    results = outputs_of(record(function, *arrays), *arrays)
    for index, (actual, expected) in enumerate(zip(results, wanted, strict=True)):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), index
        if rtol and expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol, rtol, err_msg=f"output {index}")
        else:
            np.testing.assert_array_equal(actual, expected, f"output {index}")


def normal(shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)
