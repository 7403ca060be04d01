"""Writes files for the user. An existing file keeps its mode, owner and links, and is never lost.

The new contents go to a draft, which is renamed over the old file once it is whole. Where a rename
would change more than the contents, the finished draft is copied into the old file instead.
"""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

# The bytes of a file, or a function that writes them.
Contents = bytes | Callable[[BinaryIO], object]


def save_files(files: Mapping[Path, Contents], *, may_be_loaded: bool = False) -> None:
    """Changes no file until the drafts of all are written, and raises an OSError if one fails.

    A library that `may_be_loaded` is always replaced by a rename, since a process that has mapped
    it would crash if its bytes changed.
    """
    with ExitStack() as cleanup:
        steps = [_prepare(path, each, may_be_loaded, cleanup) for path, each in files.items()]
        for put_in_place in steps:
            put_in_place()


def _prepare(
    path: Path, contents: Contents, may_be_loaded: bool, cleanup: ExitStack
) -> Callable[[], object]:
    """Writes the draft, and returns the step that puts it in place."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        return partial(_write, cleanup.enter_context(path.open("wb")), contents)
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    real, name = Path(os.path.realpath(path)), f".sketch-{os.urandom(8).hex()}.tmp"
    # The draft of an existing file is private until it has that file's permissions.
    opener = partial(os.open, mode=0o600 if old else 0o666)
    with ExitStack() as closing:
        try:
            file = closing.enter_context(open(draft := real.with_name(name), "xb", opener=opener))
        except PermissionError:
            if not old or may_be_loaded:
                raise
            # The file may be written, although its folder may not.
            draft = Path(tempfile.gettempdir(), name)
            file = closing.enter_context(open(draft, "xb", opener=opener))
        cleanup.callback(draft.unlink, missing_ok=True)
        _write(file, contents)
        if old:
            os.fsync(file.fileno())
    if old and may_be_loaded:
        if not _take_permissions(draft, real, old):
            shutil.copymode(real, draft)
    elif old:
        is_movable = old.st_nlink == 1 and draft.parent == real.parent
        if not (is_movable and _take_permissions(draft, real, old)):
            return partial(_copy_into, real, draft)
    return partial(draft.replace, real)


def _write(file: BinaryIO, contents: Contents) -> None:
    if isinstance(contents, bytes):
        file.write(contents)
    else:
        contents(file)
    file.flush()


def _take_permissions(draft: Path, original: Path, old: os.stat_result) -> bool:
    """Gives the draft the owner, mode and access lists of the original, if this user is able to."""
    try:
        os.chown(draft, old.st_uid, old.st_gid)
        if hasattr(os, "removexattr"):
            # A folder's default access list may let in people whom the original keeps out.
            with suppress(OSError):
                os.removexattr(draft, "system.posix_acl_access")
        shutil.copystat(original, draft)
    except OSError:
        return False
    os.utime(draft)
    return True


def _copy_into(path: Path, draft: Path) -> None:
    """Grows the file before it overwrites a byte, so that a full disk leaves it as it was."""
    size = path.stat().st_size
    with draft.open("rb") as source:
        try:
            with path.open("ab") as file:
                source.seek(size)
                shutil.copyfileobj(source, file)
        except BaseException:
            os.truncate(path, size)
            raise
        with open(os.open(path, os.O_WRONLY), "wb") as file:
            source.seek(0)
            shutil.copyfileobj(source, file)
            file.truncate()
