"""Every name of `scipy.ndimage` works, and SciPy does what has no kernel."""

import importlib
import sys

import numpy as np
import pytest
import scipy.ndimage

import sketch as sk
from sketch import ndimage as ndi
from sketch.imaging import borrowed, functions
from tests.scripts import REPOSITORY

X = np.random.default_rng(0).random((20, 30))


def test_each_name_is_ours_or_scipys_own():
    assert set(scipy.ndimage.__all__) <= set(ndi.__all__)
    assert not set(borrowed.NAMES) & set(functions.__all__)
    for name in set(scipy.ndimage.__all__) - set(functions.__all__):
        assert getattr(ndi, name) is getattr(scipy.ndimage, name)


def test_the_manual_says_which_are_scipys():
    row = f"| SciPy's own | `{' '.join(borrowed.NAMES)}` |"
    assert row in (REPOSITORY / "docs/filters.md").read_text("utf-8")


def test_nothing_else_is_public():
    old = {"filters", "fourier", "interpolation", "measurements", "morphology"}
    ndi.sobel(np.ones((600, 600)))
    assert {name for name in vars(ndi) if name[0] != "_"} <= {*ndi.__all__, *old}
    with pytest.raises(AttributeError, match="has no attribute 'lable'"):
        ndi.lable  # noqa: B018


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("filters", "gaussian_filter"),
        ("fourier", "fourier_shift"),
        ("interpolation", "zoom"),
        ("measurements", "label"),
        ("morphology", "binary_erosion"),
    ],
)
def test_the_old_modules_have_the_same_functions(module, name):
    found = importlib.import_module(f"sketch.ndimage.{module}")
    assert found is getattr(ndi, module) and getattr(found, name) is getattr(ndi, name)
    assert name in found.__all__


@pytest.mark.parametrize(
    "call",
    [
        lambda n, x: n.sobel(x + 1j),
        lambda n, x: n.uniform_filter(np.exp(1j * x), 5, cval=1j, mode="constant"),
        lambda n, x: n.correlate(x, [[1j, 2]]),
        lambda n, x: n.gaussian_filter(x, 1, output=complex),
        lambda n, x: n.distance_transform_cdt(x > 0.5) * 2,
    ],
)
def test_scipy_takes_a_call_that_has_no_kernel(call):
    try:
        wanted = call(scipy.ndimage, X)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            call(ndi, X)
        return
    for result in call(ndi, X), sk.jit(lambda x: call(ndi, x))(X):
        np.testing.assert_allclose(result, wanted, rtol=1e-12, strict=True)


def test_without_scipy_the_error_says_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.ndimage", None)
    with pytest.raises(ImportError, match=r"ndimage.watershed_ift: it has no kernel.*pip install"):
        borrowed.function_named("watershed_ift")(X)
    with pytest.raises(sk.SketchError, match=r"ndimage.sobel: no kernel takes complex128.*pip"):
        ndi.sobel(X + 1j)
