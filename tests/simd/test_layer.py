"""The SIMD layer and the expressions on their own, without the planner or the templates."""

import subprocess
from pathlib import Path

import jinja2
import numpy as np
import pytest

from sketch.cpu.machine import TARGETS
from tests.simd import values
from tests.simd.cases import Case, all_cases
from tests.simd.toolchains import build, configurations

HERE = Path(__file__).parent
everywhere = pytest.mark.parametrize(("compiler", "target", "lane_bits"), list(configurations()))


def evaluate(cases, folder, target, lane_bits, compiler="gcc"):
    """Each case's result, from one program."""
    count = len(cases[0].inputs[0])
    template = jinja2.Template((HERE / "expressions.c.j2").read_text(), trim_blocks=True)
    source = folder / "expressions.c"
    distinct = {case.code: case for case in cases}
    numbers = {code: number for number, code in enumerate(distinct)}
    source.write_text(template.render(cases=cases, distinct=distinct, numbers=numbers, count=count))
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


@pytest.mark.parametrize("target", TARGETS)
def test_float16_keys_order_as_their_values(target, tmp_path):
    bits = np.arange(2**16, dtype=np.uint16).view(np.int16)
    names = ["float16_max_key", "float16_min_key", "float16_from_key"]
    cases = [Case(name, (bits,), bits.dtype, bits) for name in names]
    max_keys, min_keys, from_key = evaluate(cases, tmp_path, target, lane_bits=16)
    floats = bits.view(np.float16)
    ascending = np.sort(floats.astype(np.float32)).astype(np.float16)  # NaNs last
    np.testing.assert_array_equal(floats[np.argsort(max_keys)], ascending)
    np.testing.assert_array_equal(-floats[np.argsort(min_keys)[::-1]], ascending)
    for keys in (max_keys, min_keys):
        restored = from_key[keys.view(np.uint16)].view(np.float16)
        assert not values.differences(restored, floats).any()
