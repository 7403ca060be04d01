"""Whole programs in the cache, so that a later process neither plans nor generates them.

An entry is JSON: an image, with the names of the libraries and of the large constants, which are
files of their own that programs share. Whatever is missing or damaged makes the entry a miss.
"""

import base64
import contextlib
import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from sketch.cpu.constants import SHARED_BYTES, move_to_blocks
from sketch.ir.graph import Array
from sketch.locks import no_fork
from sketch.native import cache, host
from sketch.native.building import current_setting
from sketch.native.images import Image, ImageArgument, LoadedImage
from sketch.native.loading import load_by_name
from sketch.resources import content_key, package_key
from sketch.tensor_info import TYPES

# A larger program would push everything else out of the cache, and then itself.
_MOST_OF_CACHE = 0.5
# So many classes of one graph are tried for a new shape. The others serve only their first.
_LISTED_CLASSES = 16
_NAME = re.compile(r"[0-9a-f]{64}\.\w+")

# The constants that this process has written or checked, by the names of their files.
# `no_fork` is its lock.
_constants: WeakValueDictionary[str, Array] = WeakValueDictionary()


def read_entry(key: object) -> Any:
    """What `write_entry` was given by this very release, or None."""
    try:
        return json.loads(cache.read_build(_entry_name(key)) or b"")
    except ValueError:
        return None


def write_entry(key: object, entry: object) -> None:
    cache.write_build(_entry_name(key), json.dumps(entry).encode())


def store_image(key: object, lengths: Sequence[int], loaded: LoadedImage) -> None:
    """Stores the image that was planned at `lengths`.

    `key` stands for the graph, the target and the options. What this machine adds is seen to here.
    """
    image, key = loaded.image, _with_machine(key)
    if sum(each.nbytes for each in image.constants) > cache.cache_limit() * _MOST_OF_CACHE:
        return
    with no_fork:
        names = {id(array): name for name, array in _constants.items()}
    entry = vars(image) | {
        "words": _inline(image.words),
        "instructions": _inline(image.instructions),
        "constants": [_stored(each, names.get(id(each))) for each in image.constants],
        "inputs": [(name, dtype.name, *rest) for name, dtype, *rest in image.inputs],
        "outputs": [(name, dtype.name, *rest) for name, dtype, *rest in image.outputs],
        "libraries": [library.name for library in loaded.libraries],
    }
    write_entry((key, tuple(lengths)), entry)
    if lengths:
        others = [each for each in _shapes_planned(key) if each != tuple(lengths)]
        write_entry(key, [lengths, *others][:_LISTED_CLASSES])


def find_image(key: object, lengths: Sequence[int]) -> LoadedImage | None:
    """Returns a stored image whose class has these lengths, if there is one."""
    key = _with_machine(key)
    for planned in dict.fromkeys([tuple(lengths), *(_shapes_planned(key) if lengths else ())]):
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            if found := _loaded(read_entry((key, planned)), lengths):
                return found
    return None


def _shapes_planned(key: object) -> list[tuple[int, ...]]:
    """Returns the lengths at which the latest classes of a key were planned."""
    try:
        return [tuple(map(int, lengths)) for lengths in read_entry(key)]
    except (TypeError, ValueError):
        return []


def _loaded(entry: dict[str, Any], lengths: Sequence[int]) -> LoadedImage | None:
    names = entry.pop("libraries")
    entry |= {name: _array(*entry[name]) for name in ("words", "instructions")}
    for side in ("inputs", "outputs"):
        entry[side] = [
            ImageArgument(name, TYPES[dtype], *rest) for name, dtype, *rest in entry[side]
        ]
    image = Image(**entry)
    if not image.serves(lengths) or (libraries := load_by_name([*map(_checked, names)])) is None:
        return None
    image.constants = _restored(entry["constants"])
    return LoadedImage(image, libraries)


def _entry_name(key: object) -> str:
    return f"{content_key(key, package_key(), np.__version__)}.json"


def _with_machine(key: object) -> object:
    return key, current_setting(), host.cpu_name(), cache.state_of_records()


def _inline(array: Array) -> tuple[object, ...]:
    return array.dtype.name, array.shape, base64.b64encode(array.tobytes()).decode()


def _array(dtype: str, shape: Sequence[int], text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)


def _stored(array: Array, name: str | None) -> tuple[object, ...]:
    form = array.dtype.name, array.shape
    if array.nbytes < SHARED_BYTES:
        return _inline(array)
    if name is None or not cache.touch_build(name):
        name = f"{content_key(form, hashlib.sha256(array.data).digest())}.bin"
        cache.write_build(name, array.data.cast("B"))
        with no_fork:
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
    with no_fork:
        _constants.update({name: values[index] for index, name in files.items()})
    return tuple(values)


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is no file of the cache")
    return name
