"""What a call accepts, refuses and returns."""

import array
import dataclasses
import gc
import mmap

import numpy as np
import pytest

from sketch.cpu.machine import TARGETS
from sketch.errors import SketchError, ValidationError
from sketch.native import host
from sketch.native.executable import Executable
from tests.handmade import (
    SHAPE,
    floats,
    kernel,
    one_step,
    pipeline,
    pipeline_results,
    reversed_plus,
    reverser,
    run_python,
)


@pytest.fixture(scope="module")
def run():
    return Executable(reverser(), 2)


@pytest.fixture(scope="module")
def several():
    return Executable(pipeline(), 2)


@pytest.fixture(scope="module")
def address():
    """Returns the address at which the kernel finds its input."""
    code = kernel("address", "*(uint64_t *)buffers[1] = (uintptr_t)buffers[0];")
    return Executable(one_step(code, {"x": (SHAPE, "float32")}, {"at": ((), "uint64")}), 1)


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    moved[...] = x
    assert not moved.flags.aligned
    return moved


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OnlyArrayMethod:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


WRITABLE_FORMS = {
    "plain": np.copy,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "subclass": lambda x: x.copy().view(np.recarray),
    "memoryview": lambda x: memoryview(x.copy()),
}
FORMS = WRITABLE_FORMS | {
    "read-only": read_only,
    "nothing masked": np.ma.masked_array,
    "dlpack": OnlyDLPack,
    "strided dlpack": lambda x: OnlyDLPack(np.asfortranarray(x)),
    "__array__": OnlyArrayMethod,
}


@pytest.mark.parametrize("form", FORMS)
def test_inputs_in_any_form(run, form):
    x = floats()
    for result in run(FORMS[form](x)), run({"x": FORMS[form](x)})["y"]:
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, reversed_plus(x), strict=True)


def test_broadcast_input(run):
    x = np.broadcast_to(floats(SHAPE[1:]), SHAPE)
    np.testing.assert_array_equal(run(x), reversed_plus(x))


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_out_in_any_form(run, form):
    x, out = floats(), WRITABLE_FORMS[form](np.zeros(SHAPE, "float32"))
    assert run(x, out=out) is out
    np.testing.assert_array_equal(np.asarray(out), reversed_plus(x))


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDLPack])
def test_inputs_are_not_copied(address, wrap):
    x = floats()
    assert address(wrap(x)) == x.ctypes.data


def test_read_only_inputs_are_not_copied(address):
    x = read_only(floats())
    assert address(x) == x.ctypes.data


def test_kernels_never_see_an_unaligned_input(address):
    assert address(unaligned(floats())) % 4 == 0


def test_buffers_from_the_standard_library():
    code = kernel("first", "*(uint8_t *)buffers[1] = *(uint8_t *)buffers[0];")
    first = Executable(one_step(code, {"x": ((3,), "uint8")}, {"y": ((), "uint8")}), 1)
    with mmap.mmap(-1, 3) as mapped:
        mapped.write(b"abc")
        for value in b"abc", bytearray(b"abc"), array.array("B", b"abc"), mapped:
            assert first(value) == ord("a")


@pytest.mark.slow
def test_torch_tensors(run, address):
    torch = pytest.importorskip("torch")
    x, out = torch.from_numpy(floats()), torch.empty(SHAPE)
    assert address(x) == x.data_ptr()
    assert run(x, out=out) is out
    np.testing.assert_array_equal(out.numpy(), reversed_plus(x.numpy()))
    np.testing.assert_array_equal(run(x.T.contiguous().T), out.numpy())
    negated = torch.complex(x, x).conj().imag
    for refused in x.clone().requires_grad_(), x.bfloat16(), x.to("meta"), x.to_sparse(), negated:
        with pytest.raises(ValidationError, match="input 'x'"):
            run(refused)


def test_forms_of_the_result(several):
    a, b = floats((8, 1024)), floats((8, 1024), 1)
    expected = pipeline_results(a, b)
    result = several(a, b)
    assert type(result) is tuple
    np.testing.assert_array_equal(result, expected)

    named = several({"b": b, "a": a})
    assert list(named) == ["total", "twice"]
    np.testing.assert_array_equal(list(named.values()), expected)

    out = np.empty_like(a), np.empty_like(a)
    assert all(x is y for x, y in zip(several(a, b, out=out), out, strict=True))
    np.testing.assert_array_equal(out, expected)

    out = {"twice": np.empty_like(a), "total": np.empty_like(a)}
    assert several({"a": a, "b": b}, out=out)["twice"] is out["twice"]
    np.testing.assert_array_equal([out["total"], out["twice"]], expected)


def test_each_call_returns_new_memory(run):
    assert not np.shares_memory(run(floats()), run(floats()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "takes 1 input.* got 0"),
        ((floats(), floats()), "takes 1 input.* got 2"),
        ((floats((16, 4)),), r"'x' has shape \(16, 4\).*\(4, 16\)"),
        ((floats((64,)),), r"'x' has shape \(64,\)"),
        ((floats().astype("float64"),), r"'x' is float64.*astype\('float32'\)"),
        ((floats().view("int32"),), "'x' is int32"),
        ((floats().astype(object),), "'x' is object"),
        ((floats().astype("T"),), "'x' is StringDType"),
        ((floats().tolist(),), "'x' is float64"),
        (([[1], [1, 2]],), "'x' cannot be read"),
        ((None,), "'x' is of type NoneType"),
        (("text",), "'x' is of type str"),
        ((np.ma.masked_less(floats(), 0),), "masked"),
        (({},), "'x' is missing"),
        (({"x": floats(), "z": floats()},), "'z' is unknown"),
        (({"x": {"x": floats()}},), "'x' is of type dict"),
    ],
)
def test_bad_inputs_are_refused_before_anything_is_written(run, arguments, message):
    out = np.zeros(SHAPE, "float32")
    by_name = arguments and isinstance(arguments[0], dict)
    for given in None, {"y": out} if by_name else out:
        with pytest.raises(ValidationError, match=message):
            run(*arguments, out=given)
    assert not out.any()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (floats((16, 4)), r"shape \(16, 4\)"),
        (np.zeros(SHAPE, "int32"), "is int32"),
        (read_only(floats()), "read-only"),
        (np.lib.stride_tricks.as_strided(floats(), SHAPE, (0, 4)), "broadcast"),
        (3, "of type int"),
        ((), "form of the result"),
        ((floats(), floats()), "form of the result"),
        ({"y": floats()}, "form of the result"),
    ],
)
def test_bad_out_is_refused(run, out, message):
    with pytest.raises(ValidationError, match=message):
        run(floats(), out=out)


def test_out_must_match_the_form_of_the_call(run, several):
    a = floats((8, 1024))
    with pytest.raises(ValidationError, match="form of the result"):
        several(a, a, out=a.copy())
    with pytest.raises(ValidationError, match="by name"):
        run({"x": floats()}, out=floats())
    with pytest.raises(ValidationError, match="'twice' is missing"):
        several({"a": a, "b": a}, out={"total": a.copy()})


@pytest.mark.parametrize("shift", [-63, -1, 0, 1, 63, 64])
def test_out_may_overlap_an_input(run, shift):
    memory = floats((3 * 64,))
    x, out = memory[64:128].reshape(SHAPE), memory[64 + shift : 128 + shift].reshape(SHAPE)
    expected = reversed_plus(x)
    assert run(x, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_outputs_may_interleave_but_not_overlap(several):
    a, both = floats((8, 1024)), np.zeros((8, 1024, 2), "float32")
    with pytest.raises(ValidationError, match="'total' and 'twice' overlap"):
        several(a, a, out=(both[..., 0], both[..., 0]))
    assert not both.any()
    several(a, a, out=(both[..., 0], both[..., 1]))
    np.testing.assert_array_equal(np.moveaxis(both, 2, 0), pipeline_results(a, a))


def test_scalars_and_empty_arrays():
    code = kernel("halve", "*(float *)buffers[2] = *(float *)buffers[0] / 2;")
    forms = {"scalar": ((), "float32"), "empty": ((0, 3), "int64")}
    run = Executable(one_step(code, forms, forms), 2)
    nothing = np.empty((0, 3), "int64")
    for value in np.array(3, "float32"), np.float32(3), 3.0, 3:
        half, empty = run(value, nothing)
        np.testing.assert_array_equal(half, np.array(1.5, "float32"), strict=True)
        assert empty.shape == (0, 3)
    assert run(3, nothing, out=(np.empty((), "float32"), nothing))[0] == 1.5
    with pytest.raises(ValidationError, match="is float64"):
        run(np.float64(3), nothing)


def test_large_outputs_are_aligned():
    run = Executable(reverser((129, 257)), 2)
    x = floats((129, 257))
    results = [run(x) for _ in range(8)]
    assert all(y.ctypes.data % 64 == 0 and y.flags.writeable for y in results)
    np.testing.assert_array_equal(results[0], reversed_plus(x))


def test_a_workspace_that_cannot_be_had_is_a_memory_error():
    with pytest.raises(MemoryError, match="intermediate"):
        Executable(dataclasses.replace(reverser(), arena_bytes=2**60), 1)(floats())


def test_constants_outlive_the_program():
    run = Executable(pipeline(), 2)
    run.program = None
    gc.collect()
    a = floats((8, 1024))
    np.testing.assert_array_equal(run(a, a), pipeline_results(a, a))


def test_time_steps(several):
    a = floats((8, 1024))
    seconds = several.time_steps(a, a, repeats=3)
    assert len(seconds) == 3
    assert np.isfinite(seconds).all()
    with pytest.raises(ValidationError, match="repeats=0"):
        several.time_steps(a, a, repeats=0)
    with pytest.raises(ValidationError, match="takes 2 input"):
        several.time_steps(a, repeats=1)


def test_a_target_that_the_cpu_lacks_compiles_nothing_and_cannot_run(monkeypatch):
    monkeypatch.setenv("CC", "false")
    name = next(name for name, target in TARGETS.items() if not host.can_run(target))
    run = Executable(reverser(target=host.resolve_target(name).name), 2)
    assert list(run.inputs) == ["x"]
    for call in run, lambda x: run({"x": x}), lambda x: run.time_steps(x, repeats=1):
        with pytest.raises(SketchError, match=f"lacks.*{name}"):
            call(floats())


def test_calls_and_compiles_leak_nothing():
    check_leaks(calls=100_000, compiles=100, cold=False)


@pytest.mark.slow
def test_a_thousand_compiles_leak_nothing():
    check_leaks(calls=100_000, compiles=1000, cold=True)


def check_leaks(calls, compiles, cold):
    psutil = pytest.importorskip("psutil")
    if not hasattr(psutil.Process, "memory_maps"):
        pytest.skip("loaded libraries cannot be listed here")
    run_python(f"""
        import dataclasses, gc, psutil
        process = psutil.Process()

        def churn(calls, compiles):
            run, x = Executable(reverser(), 2), floats()
            for _ in range(calls):
                run(x)
            for _ in range(calls // 20):
                run({{"x": x[::-1]}}, out={{"y": x}})
            for index in range(compiles):
                addend = index if {cold} else 1
                program = dataclasses.replace(reverser(addend=addend), arena_bytes=1 << 22)
                check(Executable(program, 2), addend)
            del run
            gc.collect()
            libraries = sum(".so" in each.path for each in process.memory_maps())
            return process.memory_info(), (process.num_fds(), process.num_threads(), libraries)

        memory_before, counts_before = churn(1000, 20)
        memory, counts = churn({calls}, {compiles})
        assert counts == counts_before, (counts, counts_before)
        assert memory.rss - memory_before.rss < 2 << 20, (memory, memory_before)
        assert memory.vms - memory_before.vms < 32 << 20, (memory, memory_before)
    """)
