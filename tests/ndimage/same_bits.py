"""Random settings on awkward arrays, where the general kernel must give a planned one's bits."""

import random

import numpy as np

import sketch as sk
from tests.ndimage.both_ways import assert_same_bits, both_ways
from tests.ndimage.calls import NAMES, random_call, random_image, with_oddities
from tests.ndimage.judging import WEIGHTED, described
from tests.seeds import RandomTester

_LENGTHS = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 33, 33, 64, 70, 70]
_BORDERS = [-0.0, np.nan, np.inf, -np.inf, 1e38, 1e-40, -3, 0.1, 300]
_ARRAYS_PER_SETTING = 8


def random_setting(rng, numbers, seed):
    """Returns a call from `random_call`, with settings at which SciPy is no judge."""
    name, given = random_call(seed)
    x = given["input"]
    if name in WEIGHTED and rng.random() < 0.5:
        given["input"] = x.astype(rng.choice(["float32", "float64"]))
    if "cval" in given and rng.random() < 0.3:
        given["cval"] = rng.choice(_BORDERS)
    if "sigma" in given and x.ndim < 3 and rng.random() < 0.6:
        given["sigma"] = rng.choice([rng.uniform(0.1, 3), rng.uniform(3, 13), rng.uniform(13, 45)])
        given.pop("radius", None)
    elif name.endswith("1d") and rng.random() < 0.5:
        taps = rng.choice([7, 16, 17, 40, 81, 82, 130, 257, 300])
        if "weights" in given:
            line = rng.choice([numbers.random(taps), numbers.standard_normal(taps), np.ones(taps)])
            line = line + rng.choice([0, 1, -1]) * line[::-1]
            line[:: rng.choice([5, taps])] *= rng.choice([0, 1, 1])
            given["weights"] = line / rng.choice([1, line.sum() or 1, 1e-33])
        elif "size" in given:
            given["size"] = taps
        given.pop("origin", None)
    return name, given


def _nearby(rng, given):
    """Returns other numbers in the same places, which the same steps or kernel may serve."""
    factor = rng.choice([1, 1 + rng.random() / 100])
    if "sigma" in given:
        return {"sigma": (np.asarray(given["sigma"]) * factor).tolist()}
    if "weights" in given and given["weights"].dtype.kind == "f":
        return {"weights": given["weights"] * factor}
    return {}


def _in_some_form(rng, x):
    order = rng.sample(range(x.ndim), x.ndim)
    forms = [
        x.copy(),
        x.copy(),
        x.copy("F"),
        x.astype(x.dtype.newbyteorder()),
        x.repeat(2, -1)[..., ::2],
        x[::-1].copy()[::-1],
        x.transpose(order).copy().transpose(np.argsort(order)),
        # These elements are not aligned.
        np.frombuffer(bytearray(1) + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ]
    return rng.choice(forms)


def check_setting(seed):
    """Compares the two kernels on each array, and then what a plain call gives with those."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    name, given = random_setting(rng, numbers, seed)
    function, first = getattr(sk.ndimage, name), given["input"]
    # Most arrays have one shape and order, which spares compiling.
    shape, forms = first.shape, random.Random(seed)
    for turn in range(_ARRAYS_PER_SETTING):
        if turn % 3 == 2:
            shape = rng.choices(_LENGTHS[: 10 if first.ndim > 3 else None], k=first.ndim)
        x = np.zeros(shape, first.dtype)
        if x.size:
            x = random_image(rng, numbers, shape, first.dtype, is_tame=False)
            x = with_oddities(rng, x) if rng.random() < 0.6 else x
        call = given | _nearby(rng, given)
        if given.get("mask") is not None:
            call["mask"] = _in_some_form(rng, numbers.random(shape) < 0.8)
        forms.seed(seed + turn // 3)
        is_in_place = "output" not in given and rng.random() < 0.3

        def called(x=x, call=call, is_in_place=is_in_place, state=forms.getstate()):  # noqa: B008
            forms.setstate(state)
            call["input"] = _in_some_form(forms, x)
            return function(**call | ({"output": call["input"]} if is_in_place else {}))

        print(described(name, call | {"input": x}), "in place" * is_in_place)
        with both_ways():
            wanted = called()
        for _ in range(2):
            assert_same_bits(called(), wanted)


tester = RandomTester("tests.ndimage.same_bits", check_setting, 10 * len(NAMES))


if __name__ == "__main__":
    tester.main(__doc__)
