"""Arrays from and to .npy and .npz files, and the checks on where a command writes."""

import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array
from sketch.saving import Contents, save_files


def split_input(word: str, names: Sequence[str]) -> tuple[str | None, Path]:
    """`NAME=FILE` or `FILE`. Either may itself hold an equals sign."""
    named = [name for name in names if word.startswith(f"{name}=")]
    if named and not os.path.exists(word):
        name = max(named, key=len)
        return name, Path(word[len(name) + 1 :])
    if "=" in word and not os.path.exists(word):
        raise ValidationError(f"{word!r} is no file, nor names one of the inputs {list(names)}")
    return None, Path(word)


def read_inputs(words: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """Arrays that come without a name go to the remaining inputs, in order."""
    named: dict[str, Array] = {}
    unnamed: list[Array] = []
    for word in words:
        chosen, path = split_input(word, names)
        arrays = _read(path, chosen, names)
        for position, (name, array) in enumerate(arrays.items()):
            if name in named:
                raise ValidationError(f"input {name!r} is given twice")
            if name in names:
                named[name] = array
            elif name in ("", f"arr_{position}") or len(arrays) == len(names) == 1:
                unnamed.append(array)
            else:
                raise ValidationError(
                    f"{str(path)!r} holds {name!r}, but the model's inputs are {list(names)}"
                )
    remaining = [name for name in names if name not in named]
    if len(unnamed) > len(remaining):
        count = len(named) + len(unnamed)
        raise ValidationError(f"got {count} arrays, but the model's inputs are {list(names)}")
    return named | dict(zip(remaining, unnamed, strict=False))


def _read(path: Path, chosen: str | None, names: Sequence[str]) -> dict[str, Array]:
    """The arrays of a file that are meant as inputs. That of a .npy file has an empty name."""
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
        except Exception:  # A damaged header or archive fails in a dozen ways.
            loaded = {}
        members = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
        if not (wanted := list(members)):
            raise _not_numbers(repr(str(path)))
        if chosen is not None:
            if len(wanted) > 1 and chosen not in wanted:
                raise ValidationError(f"{str(path)!r} holds {wanted}, and no {chosen!r}")
            return {chosen: _numbers(members, chosen if chosen in wanted else wanted[0], path)}
        # Beside arrays that are named as inputs, labels and the like are left out. Other numbers
        # are not, since they may be an input whose name is misspelt.
        if not set(names).isdisjoint(wanted):
            wanted = [x for x in wanted if x in names or _member(members, x) is not None]
        return {name: _numbers(members, name, path) for name in wanted}


def _member(members: Mapping[str, Any], name: str) -> Array | None:
    """None if it is damaged, pickled or not of numbers."""
    try:
        array = members[name]
    except Exception:  # As for the whole file.
        return None
    return array if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" else None


def _numbers(members: Mapping[str, Any], name: str, path: Path) -> Array:
    if (array := _member(members, name)) is None:
        raise _not_numbers(f"{name!r} in {str(path)!r}" if name else repr(str(path)))
    return array


def _not_numbers(label: str) -> ValidationError:
    return ValidationError(
        f"{label} is truncated or is not a .npy or .npz file of numbers; "
        "write it with numpy.save or numpy.savez"
    )


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    """Finds a mistake before the work is done."""
    if path.is_dir():
        raise ValidationError(f"{str(path)!r} is a folder; name a file to write")
    if not path.parent.is_dir():
        raise ValidationError(f"cannot write {str(path)!r}: its folder does not exist")
    if path.exists() and any(each.exists() and path.samefile(each) for each in sources):
        raise ValidationError(f"{str(path)!r} is also read by this command; write to another file")


def check_array_destination(path: Path, names: Sequence[str]) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz"):
        raise ValidationError(f"the output file {str(path)!r} must end in .npy or .npz")
    if suffix == ".npy" and len(names) > 1:
        raise ValidationError(f"a .npy file holds one array, and the outputs are {names}; use .npz")
    if suffix == ".npz" and any("\0" in name for name in names):
        raise ValidationError(f"a .npz file cannot hold the names {names}; rename the outputs")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    write_file(path, partial(_write_npy if path.suffix.lower() == ".npy" else _write_npz, arrays))


def write_file(path: Path, contents: Contents) -> None:
    try:
        save_files({path: contents})
    except OSError as error:
        raise ValidationError(f"cannot write {str(path)!r}: {error.strerror or error}") from None


def _write_npy(arrays: Mapping[str, Array], file: BinaryIO) -> None:
    (array,) = arrays.values()
    # Given a real file, NumPy writes through C's buffers, and misses a failure to flush those.
    np.save(SimpleNamespace(write=file.write), array)


def _write_npz(arrays: Mapping[str, Array], file: BinaryIO) -> None:
    # numpy.savez takes names as keywords, and so cannot write an array called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
