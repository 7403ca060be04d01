"""ONNX's own tests, and small models with faults that users have met in other compilers."""

import json
import random
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import sketch as sk
from tests.onnx import suite

CASES = sorted(Path(__file__).with_name("cases").glob("*.json"))


def _array(entry):
    values = entry["values"] if "values" in entry else [entry["fill"]]
    flat = np.array([float(each) if isinstance(each, str) else each for each in values])
    return np.resize(flat.astype(entry["dtype"]), entry["shape"])


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_known_fault(path):
    case = json.loads(path.read_text())
    workload = sk.from_onnx(onnx.parser.parse_model(case["model"])).compile()
    results = workload({name: _array(entry) for name, entry in case["inputs"].items()})
    assert list(results) == list(case["outputs"])
    for name, entry in case["outputs"].items():
        np.testing.assert_allclose(
            results[name], _array(entry), case["rtol"], case["atol"], err_msg=name, strict=True
        )


def _check(cases, least_passes):
    outcomes, faults = suite.run_cases(cases)
    assert not faults, "\n".join(f"{name} {details}" for name, details in faults.items())
    assert list(outcomes.values()).count("passed") >= least_passes


def _others(seed, count):
    others = [case for case in suite.node_cases() if not suite.must_pass(case)]
    return random.Random(seed).sample(others, count)


@pytest.mark.slow
def test_every_pooling_and_convolution_node_test():
    _check([case for case in suite.node_cases() if suite.must_pass(case)], least_passes=60)


@pytest.mark.slow
def test_a_few_other_node_tests():
    _check(_others(0, 40), least_passes=10)


@pytest.mark.slow
def test_a_sample_of_the_other_node_tests():
    _check(_others(1, 300), least_passes=100)


@pytest.mark.parametrize("name", ["densenet121", "inception_v2", "shufflenet"])
def test_light_model_imports(name):
    assert isinstance(sk.from_onnx(suite.LIGHT_FOLDER / f"light_{name}.onnx"), sk.WorkloadSketch)


@pytest.mark.slow
@pytest.mark.parametrize("name", suite.LIGHT_MODELS)
def test_light_model(name):
    suite.check_light_model(name)
