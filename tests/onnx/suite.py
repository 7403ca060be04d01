"""Runs the node tests and the light models that come with the onnx package.

`python -m tests.onnx.suite` runs them all and writes docs/onnx-coverage.md. With a regular
expression as its argument, it runs the tests of those names and writes nothing.
"""

import faulthandler
import functools
import math
import re
import sys
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import sketch as sk
from sketch.native.host import default_threads
from sketch.native.progress import Progress
from sketch.onnx import backend

PAGE = Path(__file__).parents[2] / "docs" / "onnx-coverage.md"
LIGHT_FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LIGHT_MODELS = ("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50",
                "shufflenet", "squeezenet", "vgg19", "zfnet512")  # fmt: skip
WINDOW_OPS = {"AveragePool", "MaxPool", "LpPool", "GlobalAveragePool", "GlobalMaxPool",
              "GlobalLpPool", "Conv", "ConvTranspose"}  # fmt: skip
LEAST_PASSES = 1350

# No right answer gives the values that these expect.
LEFT_OUT = re.compile(
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|logsoftmax_small_log_probability.*_expanded"
)


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return sorted((case for case in cases if not LEFT_OUT.search(case.name)), key=lambda c: c.name)


def model_of(case):
    return case.model or onnx.load(Path(case.model_dir, "model.onnx"))


def group_of(case):
    nodes = model_of(case).graph.node
    return nodes[0].op_type if len(nodes) == 1 and "expanded" not in case.name else None


def must_pass(case):
    return group_of(case) in WINDOW_OPS and len(model_of(case).graph.output) == 1


def _data_sets(case):
    """Older releases of onnx keep the data in files."""
    return case.data_sets or [
        [
            [onnx.load_tensor(file) for file in sorted(folder.glob(f"{role}_*.pb"))]
            for role in ("input", "output")
        ]
        for folder in Path(case.model_dir).glob("test_data_set*")
    ]


def _assert_matches(result, expected, rtol, atol):
    if isinstance(expected, onnx.TensorProto):
        expected = onnx.numpy_helper.to_array(expected)
    if result.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=rtol, atol=atol, strict=True)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)


def check_node_case(case):
    prepared = backend.prepare(model_of(case))
    for inputs, outputs in _data_sets(case):
        for result, expected in zip(prepared.run(list(inputs)), outputs, strict=True):
            _assert_matches(result, expected, case.rtol, case.atol)


def check_light_model(name):
    workload = sk.from_onnx(LIGHT_FOLDER / f"light_{name}.onnx").compile()
    (info,) = workload.inputs.values()
    size = math.prod(info.shape)
    result = workload((np.arange(size).reshape(info.shape) / size).astype(info.dtype))
    expected = onnx.load_tensor(LIGHT_FOLDER / f"light_{name}_output_0.pb")
    _assert_matches(result, expected, 2e-3, 1e-7)


def outcome(check, subject):
    """One of passed, refused, wrong and crashed, with the details."""
    try:
        check(subject)
    except sk.ValidationError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", str(error)
    except Exception:
        return "crashed", traceback.format_exc()
    return "passed", ""


def run_cases(cases):
    """Returns the outcomes by name, and the details of those that are not acceptable."""
    outcomes, faults = {}, {}
    with ThreadPoolExecutor(default_threads()) as pool, Progress("testing", len(cases)) as progress:
        results = pool.map(functools.partial(outcome, check_node_case), cases)
        for case, (status, details) in zip(cases, results, strict=True):
            outcomes[case.name] = status
            if status != "passed" and (status != "refused" or must_pass(case)):
                faults[case.name] = f"{status}: {details}"
            progress.advance()
    return outcomes, faults


def coverage_page(cases, outcomes, models):
    groups = defaultdict(Counter)
    for case in cases:
        groups[group_of(case)][outcomes[case.name]] += 1
    several = groups.pop(None)
    total = Counter(outcomes.values())
    rows = [(op, counts) for op, counts in sorted(groups.items()) if counts["passed"]]
    refused = sorted(op for op, counts in groups.items() if not counts["passed"])
    lines = [
        "# ONNX coverage",
        "",
        f"Written by `python -m tests.onnx.suite`, with onnx {onnx.__version__}.",
        "",
        f"Of {len(cases)} node tests, **{total['passed']} pass**, {total['refused']} are refused "
        f"with a `ValidationError`, {total['wrong']} are wrong and {total['crashed']} crash. "
        "[onnx.md](onnx.md) says what is refused and which tests are left out.",
        "",
        "## Light models",
        "",
        "| Model | Outcome |",
        "|---|---|",
        *(f"| {name} | {status} |" for name, status in models.items()),
        "",
        "## Node tests",
        "",
        "| Op | Passed | Refused |",
        "|---|---:|---:|",
        *(f"| {op} | {counts['passed']} | {counts['refused']} |" for op, counts in rows),
        f"| Graphs of several nodes | {several['passed']} | {several['refused']} |",
        "",
        f"No test of these ops passes: {', '.join(refused)}.",
    ]
    return "\n".join(lines) + "\n"


def main(pattern=""):
    faulthandler.enable()
    cases = [case for case in node_cases() if re.search(pattern, case.name)]
    outcomes, faults = run_cases(cases)
    models = {}
    for name in (name for name in LIGHT_MODELS if re.search(pattern, f"light_{name}")):
        models[name], details = outcome(check_light_model, name)
        if details:
            faults[name] = f"{models[name]}: {details}"
    for name, details in faults.items():
        print(name, details)
    totals = Counter(outcomes.values())
    print(f"node tests: {dict(totals)}; light models: {dict(Counter(models.values()))}")
    if not pattern:
        PAGE.write_text(coverage_page(cases, outcomes, models))
    return bool(faults) or (not pattern and totals["passed"] < LEAST_PASSES)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
