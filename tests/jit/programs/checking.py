"""Calls a random function plainly in one world and under `jit` in another, as both change."""

import collections
import io
import random
import types

import numpy as np

import sketch as sk
from tests.jit import support
from tests.jit.programs.calling import call, on_copies
from tests.jit.programs.world import new_world, stored_arrays, with_source
from tests.jit.programs.writer import Writer
from tests.seeds import Option

MODE = Option("the last two treat small arrays as large", ["default", "recorded", "compiled"])


def described(value):
    """Returns plain data that is equal for two values just if they are alike.

    Zeros of either sign are alike. A tensor is described as the array that it acts as.
    """
    if isinstance(value, np.ndarray | np.generic | sk.Tensor):
        array = np.asarray(value)
        kind = "scalar" if np.isscalar(value) else "array"
        return kind, str(array.dtype), array.shape, array.tolist()
    if isinstance(value, tuple | list | collections.deque):
        return type(value).__name__, [described(item) for item in value]
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, random.Random):
        return hash(value.getstate()[1])
    if isinstance(value, io.StringIO):
        return value.getvalue()
    if isinstance(value, type(iter(range(0)))):
        return value.__length_hint__()
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, int | float | complex | str | bytes | None):
        return type(value).__name__, value
    if callable(value) or isinstance(value, types.ModuleType):
        return "code"
    return described(getattr(value, "__dict__", {}))


def observed(outcome, world, inplace):
    """Returns by name all that a call has left to be seen, apart from its error."""
    seen = {f"the global `{name}`": value for name, value in world.items() if name[:2] != "__"}
    if not (inplace and outcome.error):
        seen |= {f"the caller's `v{n}`": array for n, array in enumerate(outcome.arguments)}
    seen["the type of the result"] = type(outcome.result).__name__
    seen |= {f"result {n}": value for n, value in enumerate(outcome.result or ())}
    seen["the warnings"] = [
        str(warning.message)
        for warning in outcome.warned
        if not issubclass(warning.category, RuntimeWarning)
        and "changes its argument" not in str(warning.message)
    ]
    return {name: described(value) for name, value in seen.items()}


def compare_errors(got, wanted):
    if not isinstance(got, type(wanted)):
        raise AssertionError(f"jit raised {got!r}, and plain Python raised {wanted!r}") from got


def compare_observations(got, wanted):
    for name in wanted | got:
        if got.get(name) != wanted.get(name):
            raise AssertionError(
                f"{name} differs\n  jit:   {got.get(name)}\n  plain: {wanted.get(name)}"
            )


def compare_types(got, wanted, world):
    """A result may be a tensor only if it is one that was stored outside."""
    stored = stored_arrays(world)
    for n, (ours, theirs) in enumerate(zip(got or (), wanted or (), strict=True)):
        if type(ours) is not type(theirs) and not any(ours is array for array in stored):
            raise AssertionError(f"result {n} is a {type(ours)}, and not a {type(theirs)}")


def check(seed, mode="default"):
    """Raises if `jit` differs from plain Python."""
    program = Writer(seed).program()
    arguments = ", ".join(f"{array.dtype}{list(array.shape)}" for array in program.calls[0])
    print(f"{program.source}\ninplace={program.inplace}, {arguments}")
    plain, compiled = new_world(program.shape), new_world(program.shape)
    code = with_source(program.source, f"random_function_{seed}.py")
    for world in (plain, compiled):
        exec(code, world)
    theirs = on_copies(plain["f"], program.inplace)
    ours = sk.jit(compiled["f"], inplace=program.inplace, threads=1)
    for number in range(len(program.calls)):
        print(f"call {number}, after {program.changes[number]!r}")
        for world in (plain, compiled):
            exec(program.changes[number], world)
        wanted = call(theirs, plain, program.calls[number])
        with support.forced(mode):
            got = call(ours, compiled, program.calls[number])
        compare_errors(got.error, wanted.error)
        compare_observations(
            observed(got, compiled, program.inplace), observed(wanted, plain, program.inplace)
        )
        compare_types(got.result, wanted.result, compiled)
