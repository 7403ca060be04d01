"""The programs as they are written: in NumPy, under `sk.jit` and under `torch.compile`."""

from functools import partial

from benchmarks.engines import Form, our_form, our_options
from benchmarks.programs.rows import ProgramRow


def forms(engine: str, row: ProgramRow, target: str | None) -> list[Form]:
    arrays = row.arrays()
    if engine == "numpy":
        return [Form(partial(row.program, *arrays), lambda result: result)]
    if engine == "compile":
        import torch

        # It traces NumPy's functions itself.
        compiled = torch.compile(row.program, dynamic=False, fullgraph=True)
        return [Form(partial(compiled, *arrays), lambda result: result)]
    import sketch as sk

    function = sk.jit(row.program, **our_options(engine, target))
    return [our_form(function, function.workload(*arrays), row)]
