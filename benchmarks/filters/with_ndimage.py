"""The filter rows as they are written, with SciPy's `ndimage` and with ours."""

from functools import partial

from benchmarks.engines import Form, our_form, our_options
from benchmarks.filters.rows import FilterRow


def forms(engine: str, row: FilterRow, target: str | None) -> list[Form]:
    arrays = row.arrays()
    if engine == "scipy":
        import scipy.ndimage

        return [Form(partial(row.program(scipy.ndimage), *arrays), lambda result: result)]
    import sketch as sk

    function = sk.jit(row.program(sk.ndimage), **our_options(engine, target))
    return [our_form(function, function.workload(*arrays), row)]
