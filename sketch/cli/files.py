"""Arrays from and to .npy and .npz files, and writing that never loses a file."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array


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
        arrays = _read(path)
        if chosen is not None:
            if len(arrays) != 1 and chosen not in arrays:
                raise ValidationError(f"{str(path)!r} holds {list(arrays)}, and no {chosen!r}")
            arrays = {chosen: arrays.get(chosen, next(iter(arrays.values())))}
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


def _read(path: Path) -> dict[str, Array]:
    """The one array of a .npy file has an empty name."""
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception:  # A damaged header or archive fails in a dozen ways.
            arrays = {}
    if not arrays or not all(
        isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in arrays.values()
    ):
        raise ValidationError(
            f"{str(path)!r} is truncated or is not a .npy or .npz file of numbers; "
            "write it with numpy.save or numpy.savez"
        )
    return arrays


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
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        # numpy.savez takes names as keywords, and so cannot write an array called "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An older file stays whole until the new one is."""
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".sketch-{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(real)
    except OSError as error:
        raise ValidationError(f"cannot write {str(path)!r}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
