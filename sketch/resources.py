"""The package's own files, the code that is generated from them, and files that can be checked.

A checked file ends in a digest of its key and contents and is renamed into place, so a reader
needs no lock, and sees whatever is truncated, stale or foreign as missing.
"""

import contextlib
import functools
import hashlib
import marshal
import os
import stat
from collections.abc import Callable, Container
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType

_PACKAGE = Path(__file__).resolve().parent
PRECOMPILED = _PACKAGE / "precompiled"


def resource_folder(name: str) -> Path:
    """`templates` or `runtime`: inside the package in a wheel, beside it in a checkout."""
    inside = _PACKAGE / name
    return inside if inside.is_dir() else _PACKAGE.parent / name


def content_key(*parts: object) -> str:
    """A name for values whose `repr` tells them apart."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@functools.cache
def package_key() -> str:
    """Changes with any of the package's code, as a version number need not."""
    digest = hashlib.sha256()
    for root in (_PACKAGE, *map(resource_folder, ("templates", "runtime"))):
        for folder, _, names in sorted(os.walk(root)):
            for name in sorted(x for x in names if x.endswith((".py", ".j2", ".c", ".h"))):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(os.fsencode(name) + file.read())
    return digest.hexdigest()


def precompiled(name: str, key: str, generate: Callable[[], str]) -> CodeType:
    """The Python that `generate` makes of a resource. It is called again only for another `key`."""
    path = PRECOMPILED / f"{name}.code"
    # Whoever may write this module can run code here already.
    module = os.stat(__file__)
    entry = read_checked(path, key, (os.geteuid(), module.st_uid, 0), module.st_mode)
    if entry is None:
        source = generate().encode()
        entry = source + b"\0" + MAGIC_NUMBER + marshal.dumps(compile(source, name, "exec"))
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, *with_digest(key, entry), mode=0o644)
    # A wheel's bytecode is for the Python that built it. Any other compiles the source.
    source, _, bytecode = entry.partition(b"\0")
    if not bytecode.startswith(MAGIC_NUMBER):
        return compile(source, name, "exec")
    code: CodeType = marshal.loads(bytecode.removeprefix(MAGIC_NUMBER))
    return code


def with_digest(key: str, data: bytes | memoryview) -> tuple[bytes | memoryview, ...]:
    """The parts of a checked file."""
    return data, _digest(key, data)


def _digest(key: str, data: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()


def read_checked(path: Path, key: str, owners: Container[int], mode: int = 0) -> bytes | None:
    """What `with_digest` was given, unless others than `owners` and `mode` allow could write it."""
    try:
        with open(path, "rb", opener=lambda at, flags: os.open(at, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            # A digest shows damage, but whoever can write the file can write its digest too.
            trusted = status.st_uid in owners and not status.st_mode & ~mode & 0o022
            if not trusted or not stat.S_ISREG(status.st_mode):
                return None
            data = file.read(max(0, status.st_size - hashlib.sha256().digest_size))
            digest = file.read()
    except OSError:
        return None
    return data if digest == _digest(key, data) else None


def replace_file(path: Path, *parts: bytes | memoryview, mode: int = 0o600) -> Path:
    """Writes the whole file or nothing, and leaves any earlier one as it is for those using it."""
    unfinished = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        with open(unfinished, "xb", opener=lambda at, flags: os.open(at, flags, mode)) as file:
            file.writelines(parts)
        return unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
