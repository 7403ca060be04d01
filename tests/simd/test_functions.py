"""Elementwise functions, operators and casts against NumPy, through the public API."""

import operator

import numpy as np
import pytest

import sketch as sk
from tests import reference
from tests.opencl.support import require_driver
from tests.simd import values
from tests.simd.toolchains import NATIVE_TARGETS

EXACT = """add subtract multiply divide floor_divide remainder fmod minimum maximum negative
positive abs sign square sqrt floor ceil rint trunc isnan equal not_equal less less_equal greater
greater_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
invert left_shift right_shift""".split()  # noqa: SIM905
OPERATORS = """add sub mul truediv floordiv mod and_ or_ xor lshift rshift eq ne lt le gt
ge""".split()  # noqa: SIM905
TUNED = ["float32", "float16", "int32", "int8", "uint8"]


def is_quick(dtype, target):
    return target == NATIVE_TARGETS[0] or (dtype.name in TUNED and target != "opencl")


OPENCL = pytest.param("opencl", marks=pytest.mark.slow)

every_target = pytest.mark.parametrize("target", [*NATIVE_TARGETS, OPENCL])
every_type_and_target = pytest.mark.parametrize(
    ("dtype", "target"),
    [
        pytest.param(
            dtype,
            target,
            id=f"{dtype}-{target}",
            marks=() if is_quick(dtype, target) else pytest.mark.slow,
        )
        for dtype in values.TYPES
        for target in (*NATIVE_TARGETS, "opencl")
    ],
)


@pytest.fixture(autouse=True)
def driver(request):
    if "opencl" in request.node.name:
        require_driver()


def operands(dtype):
    # An odd count leaves a partial vector on every target.
    return values.operands(np.dtype(dtype), values.COUNT - 1)


def check(formulas, arrays, target=None, references=None):
    """Runs each formula(module, *operands) with sketch and with NumPy, and compares the bits.

    A formula that NumPy refuses for these types must be refused here too.
    """
    s = sk.WorkloadSketch()
    tensors = [s.input(x.shape, x.dtype, name=f"x{i}") for i, x in enumerate(arrays)]
    expected = {}
    for name, formula in formulas.items():
        try:
            with np.errstate(all="ignore"):
                expected[name] = (references or formulas)[name](np, *arrays)
        except (TypeError, OverflowError):
            with pytest.raises(sk.ValidationError):
                formula(sk, *tensors)
        else:
            s.output(formula(sk, *tensors), name=name)
    results = s.compile(target=target)({f"x{i}": x for i, x in enumerate(arrays)})
    faults = []
    for name, wanted in expected.items():
        signed_zeros = not name.startswith(("minimum", "maximum", "clip"))
        wrong = values.differences(results[name], wanted, signed_zeros)
        if wrong.any():
            faults.append(values.describe(name, wrong, arrays, results[name], wanted))
    assert not faults, "\n".join(faults)


def by_name(name):
    return lambda module, *xs: getattr(module, name)(*xs[: getattr(np, name).nin])


@every_type_and_target
def test_functions_match_numpy(dtype, target):
    formulas = {name: by_name(name) for name in EXACT}
    if dtype.kind != "f":  # These give floats, and would widen the lanes of all the rest.
        del formulas["divide"], formulas["sqrt"], formulas["rint"]
    formulas["where"] = lambda m, x, y: m.where(x > y, x, y)
    formulas["clip"] = lambda m, x, y: m.clip(x, y, dtype.type(100))
    check(formulas, operands(dtype), target)


@every_type_and_target
def test_casts_saturate_and_astype_wraps(dtype, target):
    for wide in (False, True):
        types = [to for to in values.TYPES if (to.itemsize == 8) == wide]
        formulas = {to.name: lambda m, x, to=to: sk.Cast(to)(x) for to in types}
        references = {to.name: lambda m, x, to=to: values.cast(x, to) for to in types}
        for to in (to for to in types if dtype.kind == "f" and to.kind in "iu"):
            formulas[f"astype {to}"] = lambda m, x, to=to: x.astype(to)
            references[f"astype {to}"] = lambda m, x, to=to: reference.astype(x, to)
        check(formulas, operands(dtype)[:1], target, references)


@every_target
@pytest.mark.parametrize("size", [2, 4, 8])
def test_a_view_of_another_type_keeps_the_bits(size, target):
    def as_float(m, x):
        return x.view(f"f{size}")

    formulas = {"float": as_float, "doubled": lambda m, x: as_float(m, x) * 2}
    formulas["unsigned"] = lambda m, x: x.view(f"u{size}")
    formulas["from unsigned"] = lambda m, x: as_float(m, x.view(f"u{size}") >> 1)
    formulas["back"] = lambda m, x: m.fmax(as_float(m, x), 1).view(f"i{size}")
    check(formulas, operands(f"int{8 * size}")[:1], target)


@pytest.mark.parametrize(
    ("dtype", "other"),
    [("float32", 0.1), ("float16", 3), ("uint8", 7), ("int32", -1), ("int8", 0), ("int16", 2.5)],
)
def test_operators_take_python_numbers_on_either_side(dtype, other):
    formulas = {"neg": lambda m, x: -x, "abs": lambda m, x: abs(x), "invert": lambda m, x: ~x}
    for name in OPERATORS:
        apply = getattr(operator, name)
        formulas[name] = lambda m, x, apply=apply: apply(x, other)
        formulas[f"reflected {name}"] = lambda m, x, apply=apply: apply(other, x)
    check(formulas, operands(dtype)[:1])


@pytest.mark.parametrize(
    "types", ["int8 uint8", "int64 uint64", "int32 float32", "uint8 float16", "bool int16"]
)
def test_mixed_types_promote_as_in_numpy(types):
    first, second = types.split()
    names = ["add", "divide", "floor_divide", "maximum", "less", "equal", "sqrt", "bitwise_and"]
    check({name: by_name(name) for name in names}, [operands(first)[0], operands(second)[1]])


@every_target
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_chains_round_after_every_op(dtype, target):
    formulas = {
        "no contraction": lambda m, x, y: x * y + x,
        "no reassociation": lambda m, x, y: (x + y) - x,
        "no reciprocal": lambda m, x, y: x / 3 + 1e-3,
        "zeros": lambda m, x, y: x * 0 + (y + 0),
        "square": lambda m, x, y: x**2,
        "root": lambda m, x, y: x**0.5,
        "reciprocal": lambda m, x, y: m.reciprocal(x),
        "through float32": lambda m, x, y: x.astype("float32").astype(dtype),
        "through float16": lambda m, x, y: x.astype("float16").astype(dtype),
        "maximum of a NaN": lambda m, x, y: m.maximum(x, np.nan),
        "clip to numbers": lambda m, x, y: m.clip(x, -1, 6),
    }
    references = formulas | {"root": lambda m, x, y: np.sqrt(x)}
    check(formulas, operands(dtype), target, references)


@every_target
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
def test_integers_wrap_inside_a_wider_kernel(dtype, target):
    formulas = {
        "product": lambda m, x, y: (x * y + x).astype("float32"),
        "quotient": lambda m, x, y: (abs(-x) // y).astype("float32"),
        "shifted": lambda m, x, y: (~x << y >> 1).astype("float32"),
        "size": lambda m, x, y: abs(x).astype("float32") + (abs(x) < 0),
        "power": lambda m, x, y: (x ** (y & 63)).astype("float32"),
        "masked bits": lambda m, x, y: m.where(x > y, (x & 0x55) | (y & ~x.dtype.type(0x55)), x),
    }
    check(formulas, operands(dtype), target)


@every_target
def test_every_float16_tie_rounds_to_even(target):
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (exact + np.append(exact[1:], np.float32(65536))) / 2
    x = np.concatenate([np.nextafter(ties, 0), ties, -np.nextafter(ties, np.inf)])
    check({"float16": lambda m, x: x.astype("float16")}, [x], target)


@every_target
def test_floating_point_mode_is_left_alone(target):
    tiny = np.full(1 << 20, 3e-39, np.float32)
    s = sk.WorkloadSketch()
    s.output(s.input(tiny.shape, tiny.dtype) / 3)
    result = s.compile(target=target, threads=2)(tiny)
    # Compared as integers, since a flushing mode would also read denormals as zero.
    third = round(int(tiny.view(np.int32)[0]) / 3)
    assert (result.view(np.int32) == third).all()
    assert (tiny / 3).view(np.int32)[0] == third
    one, nudge = np.float32([1, -1]), np.float32([0.75, -0.75]) * np.finfo(np.float32).eps
    assert (one + nudge != one).all(), "no longer rounding to nearest"
