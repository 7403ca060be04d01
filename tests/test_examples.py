"""Each example checks its own result against NumPy, scikit-image or PyTorch."""

import importlib.util
import runpy

import numpy as np
import pytest
from skimage.metrics import structural_similarity

from tests.scripts import REPOSITORY, run_python

PRINTS = {
    "quickstart": "1 kernel",
    "ssim": "in 1 kernel",
    "preprocess": "1 kernel",
    "upsample": "1 kernel",
    "cells": "nuclei, outlined in cells.png",
    "pyramid": "(109, 125, 3) in chunks",
}
EXAMPLES = REPOSITORY / "examples"


def test_every_example_is_run():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*PRINTS, "resnet", "sentences"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "pyramid")) for name in PRINTS]
)
def test_example(name, tmp_path):
    assert PRINTS[name] in run_python(EXAMPLES / f"{name}.py", folder=tmp_path)


def test_ssim_is_right_on_bright_images():
    ssim_map = runpy.run_path(str(EXAMPLES / "ssim.py"))["ssim_map"]
    x, y = 1 - 0.002 * np.random.default_rng(0).random((2, 40, 50), "float32")
    _, exact = structural_similarity(np.float64(x), np.float64(y), data_range=1, full=True)
    np.testing.assert_allclose(ssim_map(x, y), exact[3:-3, 3:-3], atol=1e-3)


@pytest.mark.slow
@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "huggingface_hub", "safetensors"])),
    reason="needs the bench extra",
)
def test_resnet_sees_a_cat(tmp_path):
    _, likeliest, *_ = run_python(EXAMPLES / "resnet.py", folder=tmp_path).splitlines()
    assert " cat" in likeliest


@pytest.mark.slow
@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["tokenizers", "huggingface_hub"])),
    reason="needs the bench extra",
)
def test_sentences_find_their_like(tmp_path):
    _, likeliest, *_ = run_python(EXAMPLES / "sentences.py", folder=tmp_path).splitlines()
    assert "kitten" in likeliest
