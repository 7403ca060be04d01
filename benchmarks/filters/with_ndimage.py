"""The filter rows as they are written, with SciPy's `ndimage` and with ours."""

from functools import partial

from benchmarks.engines import Form
from benchmarks.filters.rows import FilterRow
from benchmarks.settings import OPTIONS


def forms(engine: str, row: FilterRow, target: str | None) -> list[Form]:
    arrays, out = row.arrays(), row.empty_result()
    if engine == "scipy":
        import scipy.ndimage

        return [Form(partial(row.program(scipy.ndimage), *arrays), lambda result: result)]
    import sketch as sk

    function = sk.jit(row.program(sk.ndimage), target=target, **OPTIONS[engine])
    facts = {"kernels": len(function.workload(*arrays).kernels)}
    return [Form(partial(function, *arrays, out=out), lambda _: out, facts)]
