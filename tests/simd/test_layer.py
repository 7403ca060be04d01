"""The SIMD layer and the expressions on their own, without the planner or the templates."""

import subprocess
from pathlib import Path

import jinja2
import numpy as np
import pytest

from tests.simd.cases import all_cases
from tests.simd.toolchains import build, configurations

HERE = Path(__file__).parent
everywhere = pytest.mark.parametrize(("compiler", "target", "lane_bits"), list(configurations()))


def evaluate(cases, folder, target, lane_bits, compiler="gcc"):
    """Each case's result, from one program."""
    count = len(cases[0].inputs[0])
    template = jinja2.Template((HERE / "expressions.c.j2").read_text(), trim_blocks=True)
    source = folder / "expressions.c"
    source.write_text(template.render(cases=cases, count=count))
    operands = b"".join(array.tobytes() for case in cases for array in case.arrays)
    command = build(source, folder, target, lane_bits, compiler)
    ran = subprocess.run(command, input=operands, capture_output=True)
    assert ran.returncode == 0, ran.stderr
    starts = np.cumsum([0] + [count * case.dtype.itemsize for case in cases])
    return [np.frombuffer(ran.stdout, case.dtype, count, starts[i]) for i, case in enumerate(cases)]


@everywhere
def test_loads_stores_and_shuffles_beside_guard_pages(compiler, target, lane_bits, tmp_path):
    command = build(HERE / "lanes.c", tmp_path, target, lane_bits, compiler)
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout[:2000]) == (0, "")


@everywhere
def test_every_expression_matches_numpy(compiler, target, lane_bits, tmp_path):
    cases = [case for case in all_cases() if case.bits <= lane_bits]
    results = evaluate(cases, tmp_path, target, lane_bits, compiler)
    faults = [case.fault(result) for case, result in zip(cases, results, strict=True)]
    assert not any(faults), "\n".join(filter(None, faults))
