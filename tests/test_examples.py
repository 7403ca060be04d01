"""Each example checks its own result against NumPy, scikit-image or PyTorch."""

import importlib.util

import pytest

from tests.scripts import REPOSITORY, run_python

PRINTS = {
    "quickstart": "1 kernel",
    "ssim": "in 1 kernel",
    "preprocess": "1 kernel",
    "upsample": "1 kernel",
    "pyramid": "(109, 125, 3) in chunks",
}
EXAMPLES = REPOSITORY / "examples"


def test_every_example_is_run():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*PRINTS, "resnet"}


@pytest.mark.parametrize("name", PRINTS)
def test_example(name, tmp_path):
    assert PRINTS[name] in run_python(EXAMPLES / f"{name}.py", folder=tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "huggingface_hub", "safetensors"])),
    reason="needs the bench extra",
)
def test_resnet_sees_a_cat(tmp_path):
    _, likeliest, *_ = run_python(EXAMPLES / "resnet.py", folder=tmp_path).splitlines()
    assert " cat" in likeliest
