"""The porting page against OpenCV and Pillow."""

import numpy as np
import pytest

from tests.ops.support import normal, run_all
from tests.porting.page import assert_agree, checks, evaluate, grid

pytestmark = pytest.mark.slow

SECTION = "OpenCV and Pillow"
CASES = grid(h=[28], w=[41]) + grid(h=[6, 7], w=[5]) + grid(h=[1], w=[1])


@checks(SECTION, "cv2")
def test_opencv(row):
    cv2 = pytest.importorskip("cv2")

    def theirs(x, case):
        return eval(row.theirs, {"cv2": cv2, "x": x, **case})

    def ours(x, case):
        return evaluate(row.ours, x, case)

    assert_agree(theirs, ours, normal((14, 20, 3)), CASES, "HWC")
    x = np.random.default_rng(0).integers(0, 256, (14, 20, 3), "uint8")
    results = run_all(lambda x: [ours(x, case) for case in CASES], x, layout="HWC")
    for result, case in zip(results, CASES, strict=True):
        assert abs(result.astype(int) - theirs(x, case)).max() <= 1


@checks(SECTION, "image")
def test_pillow(row):
    module = pytest.importorskip("PIL.Image")

    def theirs(x, case):
        return eval(row.theirs, {"Image": module, "image": module.fromarray(x), **case})

    assert_agree(theirs, lambda x, case: evaluate(row.ours, x, case), normal((14, 20)), CASES, "HW")
