"""What to write in place of a function that tensors do not have."""

from collections.abc import Mapping

_OUTSIDE = "call it outside, on an argument or on the workload's result"
_WAYS_OUT = {
    "nonzero flatnonzero argwhere extract compress trim_zeros": (
        "its result's shape depends on the data, so use np.where(mask, x, 0), "
        "np.count_nonzero(mask), or mask.argmax() for the first true place"
    ),
    "unique unique_all unique_counts unique_inverse unique_values union1d intersect1d setdiff1d "
    "setxor1d": f"its result's shape depends on the data, so use np.isin, or {_OUTSIDE}",
    "histogram2d histogramdd": (
        f"write np.add.at(counts, (rows, columns), 1), with np.digitize for those, or {_OUTSIDE}"
    ),
    "place": "use np.putmask, or assign through a mask",
    "partition": "use np.sort, along an axis of up to 64",
    "argpartition lexsort": "use np.argsort, along an axis of up to 64",
    "piecewise": "use np.select",
    "block": "use np.vstack and np.hstack",
    "insert": "use np.concatenate",
    "resize": "use np.resize, or sketch.resize for an image",
    "apply_along_axis apply_over_axes": "call the function on the whole tensor, with axis=",
    "linspace geomspace logspace": "write start + (stop - start) * np.linspace(0, 1, count)",
    "ldexp": "write x * np.exp2(n)",
    "frexp": "use np.floor(np.log2(abs(x))) + 1 for the exponent",
    "packbits": "write (bits.reshape(-1, 8) << np.arange(7, -1, -1)).sum(1)",
    "unpackbits": "write (x[..., None] >> np.arange(7, -1, -1)) & 1",
    "linalg.matrix_power linalg.multi_dot": "use @",
    "scipy.special.erfc": "write 1 - scipy.special.erf(x), which is coarser for large x",
    "scipy.special.ndtr": "write (1 + scipy.special.erf(x / np.sqrt(2))) / 2",
    "scipy.special.logit": "write np.log(p) - np.log1p(-p)",
    "diagflat": "write np.diag(x.ravel())",
    "array asarray asanyarray ascontiguousarray": "leave it out, or use np.stack or .astype",
    "zeros ones empty full": "use np.zeros_like or np.full_like, with shape=",
    "ravel_multi_index": "index with the coordinates themselves, as in x[rows, columns]",
    "vander": "write x[:, None] ** np.arange(n)[::-1]",
    "flat": "use .ravel()",
    "item tolist tobytes": "a tensor has no elements yet, so return it and convert the result",
}
_BY_NAME = {name: words for names, words in _WAYS_OUT.items() for name in names.split()}


def way_out(name: str, supported: Mapping[str, str]) -> str:
    """`supported` has the spelling of each name that works."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name.startswith("linalg.") and (plain := name.removeprefix("linalg.")) in supported:
        return f"use {supported[plain]}"
    import difflib  # Only a refusal needs it.

    near = difflib.get_close_matches(name.removeprefix("scipy.special."), supported, 2, 0.7)
    if near and not name.startswith(("fft.", "linalg.")):
        spelled = " or ".join(supported[each] for each in near)
        return f"the nearest that works is {spelled}; or {_OUTSIDE}"
    return f"compose it of the functions in docs/ops.md, or {_OUTSIDE}"
