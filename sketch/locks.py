"""Locks that a fork cannot leave held by a thread that the child does not have."""

from __future__ import annotations

import os
import threading
import weakref

# `with no_fork:` makes a fork wait. It is for short work that takes other people's locks or leaves
# their state half made: a lazy import, cffi, Jinja, starting a process. Inside it, never run a
# user's code, nor take a lock that a fork also takes, as `logging` and so importing Dask do.
no_fork = threading.RLock()

_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


class ForkSafeLock:
    """A re-entrant lock, for `with`. A fork does not wait for it, and the child finds it free.

    The child may see what it guards half changed, so publish each result in one assignment.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _free_in_child() -> None:
    no_fork.release()
    for each in _locks:
        # One that the forking thread holds is kept, since that thread will go on to release it.
        if each._lock.acquire(blocking=False):
            each._lock.release()
        else:
            each._lock = threading.RLock()


os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_free_in_child
)
