"""The programs as they are written: in NumPy, under `sk.jit` and under `torch.compile`."""

from functools import partial

from benchmarks.engines import Form
from benchmarks.programs.rows import ProgramRow
from benchmarks.settings import OPTIONS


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

    function, out = sk.jit(row.program, target=target, **OPTIONS[engine]), row.empty_result()
    facts = {"kernels": len(function.workload(*arrays).kernels)}
    return [Form(partial(function, *arrays, out=out), lambda _: out, facts)]
