"""Labels, boxes, floods and distances."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_array_equal

import sketch as sk
from sketch import ndimage as ndi
from tests.fuzz.machine import runnable_targets
from tests.ndimage import objects, recorded, recorded_objects
from tests.ndimage.judging_objects import assert_alike, judge, outcome
from tests.ndimage.support import box
from tests.scripts import REPOSITORY
from tests.seeds import batches, sample
from tests.strict import strict_jit

X = np.random.default_rng(0).random((130, 200), "float32")
MASK = X > 0.6
DOTS = np.array([[1, 0, 1, 0], [0, 1, 0, 0], [1, 0, 1, 1]], bool)
RING = np.pad(np.pad([[False]], 1, constant_values=True), 1)
ROUND = len(objects.ROUND)
both_imports = pytest.mark.parametrize("module", [ndi, scipy.ndimage], ids=["ours", "SciPy's"])


def compiled(function):
    s = sk.WorkloadSketch()
    s.output(function(s.input(X.shape, X.dtype)))
    return s.compile()


@sample(range(5), slow=batches(5, 6 * ROUND, ROUND))
def test_a_random_call(seeds):
    targets = [None, None, *runnable_targets()]
    objects.tester.run(seeds, target=targets[np.min(seeds) // ROUND % len(targets)])


@pytest.mark.slow
def test_a_sample_of_scipys_own_calls():
    calls = recorded_objects.record()
    assert len(calls) > 500
    verdicts = list(map(recorded_objects.verdict, recorded.sample(calls, 120)))
    assert not [reason for kind, reason in verdicts if kind in ("wrong", "refused")]
    assert sum(kind == "right" for kind, _ in verdicts) >= 0.8 * len(verdicts)


def test_labels_follow_the_first_element_of_each_object():
    wanted = np.array([[1, 0, 2, 0], [0, 3, 0, 0], [4, 0, 5, 5]], "int32")
    assert_alike(ndi.label(DOTS), (wanted, 5))
    assert_alike(ndi.label(DOTS, box(3, 3)), (DOTS.astype("int32"), 1))
    assert_alike(ndi.label(DOTS, output="uint8"), (wanted.astype("uint8"), 5))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("steps", [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_an_output_array_is_numbered_in_scipys_order(order, steps):
    place = np.zeros(DOTS.shape, "int32", order)[:: steps[0], :: steps[1]]
    given = {"input": DOTS, "output": place}
    judge("label", given, outcome(ndi.label, given))


def test_an_output_that_is_too_narrow_is_refused_and_left_alone():
    place = np.zeros(MASK.shape, "uint8")
    with pytest.raises(RuntimeError, match=r"^ndimage.label: there are \d+ objects.*up to 255"):
        ndi.label(MASK, output=place)
    assert not place.any()
    with pytest.raises(RuntimeError, match="there are 5 objects, and output=bool"):
        ndi.label(DOTS, output=bool)
    with pytest.raises(sk.ValidationError, match=r"there are \d+ objects.*up to 255.*wider type"):
        strict_jit(lambda x: ndi.label(x > 0.6, output="uint8")[0])(X)
    with pytest.raises(sk.ValidationError, match=r"there are \d+ objects.*up to 255.*wider type"):
        compiled(lambda x: ndi.label(x > 0.6, output="uint8")[0])(X)


def test_an_absent_label_has_no_box():
    labels = np.array([[3, 0, 1], [0, -7, 1]], "int32")
    wanted = [np.s_[0:2, 2:3], None, np.s_[0:1, 0:1]]
    assert_alike(ndi.find_objects(labels), wanted)
    assert_alike(ndi.find_objects(labels, 4), [*wanted, None])
    assert_alike(ndi.find_objects(labels, np.array(3)), wanted)
    assert ndi.find_objects(labels * 0) == []
    boxes = strict_jit(lambda x: ndi.find_objects(x, 3))(labels)
    assert_array_equal(boxes[..., [0, 2]], [[[0, 0], [2, 0]], [[2, 1], [3, 1]]])
    assert not boxes[1, :, 1].any()


def test_a_hole_is_filled_and_a_flood_stays_within_its_mask():
    assert_array_equal(ndi.binary_fill_holes(RING), np.pad(box(3, 3), 1), strict=True)
    seed = np.zeros_like(RING)
    seed[1, 1] = True
    assert_array_equal(ndi.binary_propagation(seed, mask=RING), RING, strict=True)
    assert ndi.binary_fill_holes(RING, output=seed) is None and seed.sum() == 9


def test_distances_and_the_zeros_that_they_lead_to():
    x = np.ones((4, 5), bool)
    x[0, 0] = False
    distances, indices = ndi.distance_transform_edt(x, return_indices=True)
    assert distances[3, 4] == 5 and indices.shape == (2, 4, 5) and not indices.any()
    assert ndi.distance_transform_edt(x, iter([4, 1.25]))[3, 4] == 13
    assert ndi.distance_transform_edt(x, distances=distances[::-1]) is None and distances[0, 4] == 5


def test_with_no_zero_the_distances_are_scipys():
    given = {"input": np.ones((4, 5), bool), "return_indices": True}
    judge("distance_transform_edt", given, outcome(ndi.distance_transform_edt, given))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("label", {"input": 5}),
        ("label", {"input": np.zeros((0, 3))}),
        ("find_objects", {"input": DOTS, "max_label": 2}),
        ("distance_transform_edt", {"input": DOTS, "sampling": 0}),
        ("distance_transform_edt", {"input": MASK, "sampling": (-1.5, -1.5)}),
        ("distance_transform_edt", {"input": DOTS * 1j}),
        ("distance_transform_edt", {"input": np.zeros((0, 3)), "return_indices": True}),
        ("binary_fill_holes", {"input": RING, "structure": [[0, 1, 0], [1, 0, 1], [0, 1, 0]]}),
    ],
)
def test_a_rare_call_has_scipys_answer(name, given):
    judge(name, given, outcome(getattr(ndi, name), given))


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("label", {"structure": box(5, 5)}, r"shape \(5, 5\).*generate_binary_structure"),
        ("label", {"structure": box(3, 3, 3)}, r"shape \(3, 3, 3\)"),
        ("label", {"output": np.zeros((4, 3), int)}, r"output has shape \(4, 3\)"),
        ("find_objects", {"max_label": 2.0}, "max_label=2.0 must be an integer"),
        ("distance_transform_edt", {"sampling": [1, 2, 3]}, "sampling"),
        ("distance_transform_edt", {"return_distances": False}, "nothing to return"),
        ("distance_transform_edt", {"distances": np.zeros((3, 4), "float32")}, "writable float64"),
        ("distance_transform_edt", {"indices": np.zeros((2, 3, 4), "int32")}, "return_indices"),
        ("binary_propagation", {"mask": DOTS.T}, r"the mask has shape \(4, 3\)"),
        ("binary_fill_holes", {"structure": box(3)}, "structure"),
    ],
)
def test_a_bad_argument_raises_scipys_class(name, settings, words):
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)) as theirs:
        getattr(scipy.ndimage, name)(DOTS * 1, **settings)
    with pytest.raises(theirs.type, match=f"^ndimage.{name}: .*{words}"):
        getattr(ndi, name)(DOTS * 1, **settings)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ndi.label(x, np.eye(3, k=1)), r"label: .*structure \| np.flip"),
        (lambda x: ndi.label(x, output=x * 2), "label: output is a Tensor.*pass a type"),
        (lambda x: ndi.label(x, output=np.zeros(X.shape)), "label: output .*pass a type"),
        (lambda x: ndi.find_objects(x.astype(int)), "find_objects: max_label must be given"),
        (lambda x: ndi.find_objects(x.astype(int), x.argmax()), "max_label is a Tensor.*numbers"),
        (lambda x: ndi.find_objects(x, 3), "not integers.*call it on arrays"),
        (lambda x: ndi.distance_transform_edt(x, x[0, :2]), "sampling is a Tensor.*numbers"),
        (lambda x: ndi.distance_transform_edt(x, (1, -2)), "sampling of -2; call it on arrays"),
        (lambda x: ndi.distance_transform_edt(x, distances=x * 2), "distances is.*use the result"),
        (lambda x: ndi.distance_transform_edt(x, distances=np.zeros(X.shape)), "use the result"),
        (lambda x: ndi.binary_propagation(x, [[1, 0, 1]]), "centre is true; pass a count"),
    ],
)
def test_what_cannot_be_recorded_is_refused_with_a_way_out(call, words):
    with pytest.raises(sk.ValidationError, match=words):
        strict_jit(call)(X)
    with pytest.raises(sk.ValidationError, match=words):
        call(sk.WorkloadSketch().input(X.shape, X.dtype))


@pytest.mark.parametrize(
    "function",
    [lambda x: ndi.label(x)[0], ndi.binary_fill_holes, ndi.distance_transform_edt],
    ids=["label", "binary_fill_holes", "distance_transform_edt"],
)
def test_a_threshold_stores_no_mask(function):
    (kernel,) = compiled(lambda x: function(x > 0.6)).kernels
    assert kernel.ops[0] == "greater" and kernel.bytes_moved < kernel.bytes_unfused


def segmented(module, x):
    filled = module.binary_fill_holes(x > 0.6)
    labels, count = module.label(filled)
    return labels, count, module.find_objects(labels), module.distance_transform_edt(filled)


@both_imports
def test_jit_gives_scipys_results_from_kernels(module):
    function = sk.jit(lambda x: segmented(module, x))
    # On a smaller array that has its elements, a call runs at once, and `explain` does not see it.
    large = scipy.ndimage.zoom(X, 4, order=1)
    for x in X, large, large[::-1].copy():
        assert_alike(function(x), segmented(scipy.ndimage, x))
    story = function.explain(large)
    for name in "binary_fill_holes", "label", "find_objects", "distance_transform_edt":
        assert f"anchor: {name}(" in story


@both_imports
def test_under_strict_jit_the_count_is_a_tensor(module):
    labels, count = strict_jit(lambda x: module.label(x > 0.6))(X)
    assert_alike((labels, int(count)), scipy.ndimage.label(MASK))
    assert strict_jit(lambda x: x[0, 0] * module.label([1, 0, 1])[1])(X) == 2 * X[0, 0]


@both_imports
def test_jit_fills_an_output_that_has_views(module):
    def function(module, x):
        labels, distances = np.zeros_like(x, "int32"), np.zeros_like(x, "float64")
        rows = distances[::2]
        count = module.label(x > 0.6, output=labels)
        module.distance_transform_edt(x > 0.6, distances=distances)
        return count, labels + 1, rows * 2

    assert_alike(sk.jit(lambda x: function(module, x))(X), function(scipy.ndimage, X))


@pytest.mark.parametrize("sampling", [(0.2, 0.1), (2, 1)])
def test_under_jit_ties_fall_as_in_scipy(sampling):
    def function(x):
        return scipy.ndimage.distance_transform_edt(x > 0.1, sampling, return_indices=True)

    jitted = sk.jit(function)
    assert_alike(jitted(X), function(X))
    assert "anchor: distance_transform_edt" in jitted.explain(X)


def test_a_tie_that_rounding_decides():
    x = np.ones((3, 9), bool)
    x[0, 8] = x[2, 0] = x[2, 6] = False
    assert ndi.distance_transform_edt(x, (0.2, 0.1), False, True)[:, 0, 3].tolist() == [2, 0]


@pytest.mark.parametrize("name", ["label", "binary_fill_holes", "distance_transform_edt"])
def test_a_mask_may_come_from_math_functions(name):
    def function(x):
        result = getattr(scipy.ndimage, name)(np.exp(np.floor(x * 4)) + np.log(x + 1) > 5)
        return result[0] if name == "label" else result

    assert_alike(strict_jit(function)(X), function(X))


@both_imports
@pytest.mark.parametrize(
    ("name", "bad"),
    [("label", np.ones((2, 2))), ("binary_fill_holes", [1]), ("distance_transform_edt", [1, 2, 3])],
)
def test_under_jit_a_bad_argument_is_caught_where_it_is_given(module, name, bad):
    def function(x):
        try:
            result = getattr(module, name)(x > 0.6, bad)
        except (IndexError, RuntimeError, ValueError):
            return "caught"
        return result

    assert sk.jit(function)(X) == "caught"


@both_imports
def test_under_jit_the_mask_of_an_unpacked_label_is_not_stored(module):
    def function(x):
        labels, count = module.label(x > 0.6)
        return labels, count

    jitted = sk.jit(function)
    assert_alike(jitted(X), scipy.ndimage.label(MASK))
    assert jitted.explain(X).count("anchor:") == 1 and "before: greater" in jitted.explain(X)


@pytest.mark.parametrize("shape", [(26_000, 1), (130, 200, 1), (130, 50, 4)])
def test_a_short_last_axis(shape):
    for name in "label", "binary_fill_holes", "distance_transform_edt":
        mask = MASK.reshape(shape)
        assert_alike(getattr(ndi, name)(mask), getattr(scipy.ndimage, name)(mask))


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_many_threads_share_a_few_large_planes(axis):
    x = np.moveaxis(np.random.default_rng(0).random((2, 700, 600), "float32"), 0, axis).copy()

    def function(x):
        distances = scipy.ndimage.distance_transform_edt(x > 0.01)
        return distances, np.median(x.reshape(2, -1), 1), np.median(x.reshape(-1, 2), 0)

    assert_alike(strict_jit(function, threads=64)(x), function(x))


@pytest.mark.parametrize("name", ["label", "binary_fill_holes", "distance_transform_edt"])
def test_under_jit_they_take_a_selection(name):
    def function(module, x):
        labels, count = module.label(x[x > 0.1] > 0.6)
        return labels, count, getattr(module, name)(x[x[:, 0] > 0.1] > 0.6)

    assert_alike(sk.jit(lambda x: function(ndi, x))(X), function(scipy.ndimage, X))


def test_crops_of_many_shapes():
    rng = np.random.default_rng(0)
    for rows, columns in rng.integers(1, 40, (12, 2)):
        for name in "label", "binary_fill_holes", "distance_transform_edt":
            crop = MASK[rows : 2 * rows, columns : 2 * columns]
            assert_alike(getattr(ndi, name)(crop), getattr(scipy.ndimage, name)(crop))


def test_under_jit_scipys_function_raises_scipys_error():
    with pytest.raises(RuntimeError, match="insufficient bit-depth"):
        sk.jit(lambda x: scipy.ndimage.label(x > 0.6, output="uint8"))(X)


def test_validate_op_takes_them():
    s = sk.WorkloadSketch()
    x = s.input((8, 9), "uint8", "HW")
    assert s.validate_op(ndi.label, x).output == sk.TensorInfo((8, 9), "int32", "HW")
    assert s.validate_op(ndi.find_objects, x, 5).output == sk.TensorInfo((2, 2, 5), "int32")
    assert s.validate_op(ndi.distance_transform_edt, x).output.dtype == "float64"
    assert s.validate_op(ndi.binary_fill_holes, x).output.dtype == "bool"
    assert "structure has shape (2, 2)" in s.validate_op(ndi.label, x, box(2, 2)).reason


def test_a_sketch_and_its_workload_pickle():
    s = sk.WorkloadSketch()
    filled = ndi.binary_fill_holes(s.input(X.shape, X.dtype) > 0.6)
    labels, count = ndi.label(filled, box(3, 3))
    for each in labels, count, ndi.distance_transform_edt(filled, (1, 2)):
        s.output(each)
    filled = scipy.ndimage.binary_fill_holes(MASK)
    wanted = (
        *scipy.ndimage.label(filled, box(3, 3)),
        scipy.ndimage.distance_transform_edt(filled, (1, 2)),
    )
    for workload in (
        pickle.loads(pickle.dumps(s)).compile(),
        pickle.loads(pickle.dumps(s.compile())),
    ):
        for pair in zip(workload(X), wanted, strict=True):
            assert_array_equal(*pair)
    assert pickle.loads(pickle.dumps(ndi.label)) is ndi.label


def test_they_need_no_scipy():
    program = """
import sys
sys.modules["scipy"] = None
import numpy as np, sketch as sk
from sketch import ndimage as ndi
x = np.array([[1, 0, 1, 0], [0, 1, 0, 0], [1, 0, 1, 1]], bool)
labels, count = ndi.label(x)
assert count == 5 == len(ndi.find_objects(labels))
assert ndi.sum(x, labels, [5, 1]).tolist() == [2, 1]
assert ndi.distance_transform_edt(x).max() == 1 and ndi.binary_fill_holes(x).sum() == 6
assert sk.jit(lambda x: ndi.label(x)[1])(x) == 5
try:
    ndi.sum(x, labels, [1.5])
except ImportError as error:
    assert "not a whole number" in str(error) and "pip install" in str(error)
else:
    raise AssertionError
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=REPOSITORY)
