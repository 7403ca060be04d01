"""Whole programs in the cache, so that a later process neither plans nor generates them.

An entry is JSON: the tables, with the names of the libraries and of the large constants, which are
files of their own that programs share. Whatever is missing or damaged makes the entry a miss.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from sketch.cpu.constants import SHARED_BYTES, move_to_blocks
from sketch.cpu.machine import Target
from sketch.cpu.program import KernelCode, Phase, Program, Slot, Step
from sketch.ir.graph import Array
from sketch.native import cache, host
from sketch.native.building import current_setting
from sketch.native.executable import Executable
from sketch.native.loading import load_by_name
from sketch.resources import content_key, package_key
from sketch.tensor_info import TensorInfo

# A larger program would push everything else out of the cache, and then itself.
_MOST_OF_CACHE = 0.5
_NAME = re.compile(r"[0-9a-f]{64}\.\w+")

# The constants that this process has written or checked, by the names of their files.
_constants: WeakValueDictionary[str, Array] = WeakValueDictionary()


def read_entry(key: object) -> Any:
    """What `write_entry` was given by this very release, or None."""
    try:
        return json.loads(cache.read_build(_entry_name(key)) or b"")
    except ValueError:
        return None


def write_entry(key: object, entry: object) -> None:
    cache.write_build(_entry_name(key), json.dumps(entry).encode())


def store_program(key: object, executable: Executable) -> None:
    """`key` stands for the graph and the options. What this machine adds is seen to here."""
    program = executable.program
    size = sum(each.nbytes for each in program.constants)
    if not host.can_run(program.target) or size > cache.cache_limit() * _MOST_OF_CACHE:
        return
    assert len(program.kernel_steps) == len(program.steps), "an entry holds no loop"
    names = {id(array): name for name, array in list(_constants.items())}
    entry = {
        "inputs": _described(program.inputs),
        "outputs": _described(program.outputs),
        "constants": [_stored(each, names.get(id(each))) for each in program.constants],
        "arena_bytes": program.arena_bytes,
        "steps": [
            (x.code.name, x.code.phases, x.code.scratch_bytes, x.buffers)
            for x in program.kernel_steps
        ],
        "libraries": [library.name for library in executable.libraries],
    }
    write_entry(_program_key(key, program.target, executable.threads), entry)


def find_program(key: object, target: Target, threads: int) -> Executable | None:
    """Its kernels come without their C."""
    if (entry := read_entry(_program_key(key, target, threads))) is None:
        return None
    try:
        steps = tuple(
            Step(
                KernelCode(name, "", tuple(Phase(*each) for each in phases), scratch_bytes),
                tuple(Slot(*each) for each in slots),
            )
            for name, phases, scratch_bytes, slots in entry["steps"]
        )
        sides = [{k: TensorInfo(*x) for k, *x in entry[side]} for side in ("inputs", "outputs")]
        if (libraries := load_by_name(list(map(_checked, entry["libraries"])))) is None:
            return None
        constants = _restored(entry["constants"])
        program = Program(target, sides[0], sides[1], constants, entry["arena_bytes"], steps)
        return Executable(program, threads, libraries)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _entry_name(key: object) -> str:
    return f"{content_key(key, package_key(), np.__version__)}.json"


def _program_key(key: object, target: Target, threads: int) -> object:
    return key, target, threads, current_setting(), host.cpu_name(), cache.state_of_records()


def _described(infos: Mapping[str, TensorInfo]) -> list[object]:
    return [(name, info.shape, info.dtype.name, info.layout) for name, info in infos.items()]


def _stored(array: Array, name: str | None) -> tuple[object, ...]:
    form = array.dtype.name, array.shape
    if array.nbytes < SHARED_BYTES:
        return *form, base64.b64encode(array.tobytes()).decode()
    if name is None or not cache.touch_build(name):
        name = f"{content_key(form, hashlib.sha256(array.data).digest())}.bin"
        cache.write_build(name, array.data.cast("B"))
        _constants[name] = array
    return *form, name


def _restored(entries: Sequence[Any]) -> tuple[Array, ...]:
    values, files = [], {}
    for index, (dtype, shape, text) in enumerate(entries):
        if (value := _constants.get(text)) is None:
            if "." in text:
                files[index] = text
            data = cache.read_build(_checked(text)) if index in files else base64.b64decode(text)
            value = np.frombuffer(data or b"", dtype).reshape(shape)
        values.append(value)
    move_to_blocks(values)
    _constants.update({name: values[index] for index, name in files.items()})
    return tuple(values)


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is no file of the cache")
    return name
