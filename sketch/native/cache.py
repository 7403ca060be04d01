"""Checked files on disk: libraries and programs, which can be evicted, and records, which stay."""

import contextlib
import math
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

from sketch.errors import ValidationError
from sketch.locks import no_fork
from sketch.resources import content_key as content_key
from sketch.resources import read_checked, replace_file, with_digest

DEFAULT_LIMIT_MEGABYTES = 1024

_BUILDS, _PLANS, _RECORDS = "builds", "plans", "records"
# The folder may be one that the user keeps other things in: only these are ever deleted.
_OWN_FILE = re.compile(r"[0-9a-f]{64}(\.\w+)*")

# Listing a full folder takes a while, so it is trimmed only after this share of it is written.
_TRIM_EVERY = 1 / 16
_written_since_trim: dict[Path, float] = {}


class CacheUsage(NamedTuple):
    files: int
    bytes: int


def cache_folder() -> Path:
    if setting := os.environ.get("SKETCH_CACHE_DIR"):
        return Path(os.path.expanduser(setting)).absolute()
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser(usual)
    if not os.path.isabs(base):
        with no_fork:
            return Path(tempfile.gettempdir(), f"workload-sketch-{os.geteuid()}")
    return Path(base, "workload-sketch")


def cache_limit() -> int:
    """The bytes that libraries and programs may take up."""
    setting = os.environ.get("SKETCH_CACHE_MAX_MB") or str(DEFAULT_LIMIT_MEGABYTES)
    try:
        limit = int(float(setting) * 2**20)
    except (ValueError, OverflowError):
        limit = -1
    if limit < 0:
        raise ValidationError(
            f"SKETCH_CACHE_MAX_MB={setting!r} is not a number of megabytes; "
            f"correct it, or unset it for {DEFAULT_LIMIT_MEGABYTES}"
        )
    return limit


def cache_usage() -> CacheUsage:
    files = _own_files(_BUILDS, _PLANS, _RECORDS)
    return CacheUsage(len(files), sum(status.st_size for status in files.values()))


def clear_cache() -> CacheUsage:
    """Deletes all of its files, and returns what that freed. Loaded workloads still run."""
    files = _own_files(_BUILDS, _PLANS, _RECORDS)
    sizes = [status.st_size for path, status in files.items() if _delete(path)]
    return CacheUsage(len(sizes), sum(sizes))


def records() -> list[str]:
    """The names of their files."""
    try:
        return sorted(os.listdir(cache_folder() / _RECORDS))
    except OSError:
        return []


def state_of_records() -> list[tuple[str, int]]:
    """Changes when any record does."""
    return sorted((path.name, status.st_mtime_ns) for path, status in _own_files(_RECORDS).items())


def read_record(key: str) -> bytes | None:
    return _read(_RECORDS, content_key(key))


def write_record(key: str, data: bytes) -> None:
    name = content_key(key)
    _write(_RECORDS, name, *with_digest(name, data))


def read_build(name: str) -> bytes | None:
    """`name` is a `content_key` and a suffix."""
    data = _read(_section_of(name), name)
    if data is not None:
        touch_build(name)
    return data


def touch_build(name: str) -> bool:
    """Marks it as used just now. False if it is not there."""
    try:
        os.utime(cache_folder() / _section_of(name) / name)
    except OSError:
        return False
    return True


def write_build(name: str, data: bytes | memoryview) -> None:
    if _write(_section_of(name), name, *with_digest(name, data)):
        _trim(len(data))


def keep_source(source: str) -> Path | None:
    """Saves C that failed to compile, for the user to look at."""
    _trim(len(source))
    return _write(_BUILDS, f"{content_key(source)}.c", source.encode())


def builds_folder() -> Path:
    """Creates the folder of libraries; an OSError if it cannot be this user's alone."""
    return _private_folder(_BUILDS)


def warn_unsaved(error: OSError, outcome: str) -> None:
    """Says that a write to the cache failed, and what follows from that."""
    warnings.warn(
        f"sketch cannot save to its cache {cache_folder()} ({error.strerror or error}), so "
        f"{outcome}; make room there, or set SKETCH_CACHE_DIR to a writable folder of yours",
        RuntimeWarning,
        stacklevel=1,
    )


def _section_of(name: str) -> str:
    return _PLANS if name.endswith(".json") else _BUILDS


def _private_folder(section: str) -> Path:
    folder = cache_folder() / section
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")
    if status.st_mode & 0o077:
        folder.chmod(status.st_mode & 0o700)
    return folder


def _read(section: str, name: str) -> bytes | None:
    return read_checked(cache_folder() / section / name, name, [os.geteuid()])


def _write(section: str, name: str, *parts: bytes | memoryview) -> Path | None:
    try:
        return replace_file(_private_folder(section) / name, *parts)
    except OSError as error:
        warn_unsaved(error, "it will compile again next time")
        return None


def _own_files(*sections: str) -> dict[Path, os.stat_result]:
    files = {}
    for folder in (cache_folder() / section for section in sections):
        with contextlib.suppress(OSError):
            for name in filter(_OWN_FILE.fullmatch, os.listdir(folder)):
                with contextlib.suppress(OSError):
                    files[folder / name] = os.lstat(folder / name)
    return files


def _delete(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True


def _trim(written: int) -> None:
    """Evicts the least recently used builds, leaving room for those until the next trim."""
    folder, limit = cache_folder(), cache_limit()
    _written_since_trim[folder] = _written_since_trim.get(folder, math.inf) + written
    if _written_since_trim[folder] < limit * _TRIM_EVERY:
        return
    _written_since_trim[folder] = 0
    files = _own_files(_BUILDS, _PLANS)
    excess = sum(status.st_size for status in files.values()) - limit * (1 - _TRIM_EVERY)
    for path in sorted(files, key=lambda path: files[path].st_mtime_ns):
        if excess <= 0:
            break
        _delete(path)
        excess -= files[path].st_size
