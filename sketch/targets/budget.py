"""Bounds in bytes what a cache of traces or workloads keeps alive.

Workloads for different shapes share their weights, so sizes cannot simply be added. Each item has
a footprint that names its blocks of memory, and a block is counted once however many hold it.
"""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from sketch.ir.graph import Constant, Graph, Loop, Node, Stencil, Take, topological_order
from sketch.locks import ForkSafeLock
from sketch.native.executable import BoundProgram
from sketch.native.images import LoadedImage

if TYPE_CHECKING:
    from sketch.workload import Workload

# The bytes of each block of memory, by the id of the object that owns it.
Footprint = dict[int, int]
Kept = TypeVar("Kept")

_SHARED_COUNT = 256
FIRST_LIMIT, HIGHEST_LIMIT = 64 << 20, 1 << 30
# Estimates of the Python objects behind a node, and behind one of a Take's indices.
_NODE_BYTES, _INDEX_BYTES = 2048, 48
_REMEMBERED_KEYS = 1024

# All the shapes of a class have one footprint, which is asked for with each new one.
_of_images: weakref.WeakKeyDictionary[LoadedImage, Footprint] = weakref.WeakKeyDictionary()


def footprint_of_arrays(arrays: Iterable[Any]) -> Footprint:
    """A view keeps the whole of its base alive."""
    footprint = {}
    for array in arrays:
        while isinstance(array.base, np.ndarray):
            array = array.base
        footprint[id(array)] = array.nbytes
    return footprint


def footprint_of_nodes(owner: object, nodes: Iterable[Node]) -> Footprint:
    """Of these nodes and all that they read. What no other graph can share is `owner`'s."""
    arrays, own = [], 0
    for node in topological_order(nodes):
        own += _NODE_BYTES
        match node.primitive:
            case Constant(value) if value.nbytes > _NODE_BYTES:
                arrays.append(value)
            case Take(_, indices):
                own += _INDEX_BYTES * len(indices)
            case Stencil(mask=mask, weights=weights):
                own += len(mask) + len(weights)
            case Loop(body):
                own += footprint_of_nodes(owner, body.roots)[id(owner)]
    return footprint_of_arrays(arrays) | {id(owner): own}


def footprint_of_workload(workload: "Workload", graph: Graph) -> Footprint:
    return footprint_of_nodes(workload, graph.roots) | footprint_of_program(workload)


def footprint_of_program(run: Any) -> Footprint:
    """On a CPU all programs share their memory for intermediates. On a device each has its own."""
    if isinstance(run, BoundProgram):
        loaded = getattr(run, "loaded", None)
        if loaded is None:
            return footprint_of_arrays(run.program.constants)  # type: ignore[attr-defined]
        return footprint_of_image(loaded)
    program = run.program
    return {id(program): program.arena_at + program.arena_bytes}


def footprint_of_image(loaded: LoadedImage) -> Footprint:
    if (footprint := _of_images.get(loaded)) is None:
        footprint = footprint_of_arrays(loaded.image.constants) | {id(loaded): loaded.own_bytes}
        _of_images[loaded] = footprint
    return footprint


class Tally:
    """Adds up footprints, from the most recently used. The first is kept whatever its size."""

    def __init__(self, limit: int, newest: Footprint) -> None:
        self._left, self._counted = limit, set(newest)

    def extra(self, footprint: Footprint) -> int:
        """The bytes that it holds beyond those that are counted."""
        return sum(footprint[block] for block in footprint.keys() - self._counted)

    def admits(self, footprint: Footprint) -> bool:
        """Counts it, if it fits."""
        if (extra := self.extra(footprint)) > self._left:
            return False
        self._left -= extra
        self._counted.update(footprint)
        return True


class CacheBudget:
    """A limit in bytes. Unless one is given, it grows when a key that was dropped comes back.

    So keys that never repeat keep little memory, while a loop over a few large ones stays quick.
    """

    def __init__(self, limit: int | None = None) -> None:
        self.limit = FIRST_LIMIT if limit is None else limit
        self._highest = HIGHEST_LIMIT if limit is None else limit
        # By the hash of its key, which might itself be large: its bytes, and the objects in it.
        self._dropped: OrderedDict[int, tuple[int, list[weakref.ref[Any]]]] = OrderedDict()

    def note_drop(self, key: Hashable, nbytes: int, objects: Iterable[object] = ()) -> None:
        """`objects` are those that the key may hold by their ids, which later ones can reuse."""
        references = []
        for each in objects:
            if type(each).__weakrefoffset__:
                references.append(weakref.ref(each))
            elif type(each).__hash__ in (None, object.__hash__):
                return
        self._dropped[hash(key)] = nbytes, references
        if len(self._dropped) > _REMEMBERED_KEYS:
            self._dropped.popitem(last=False)

    def note_miss(self, key: Hashable) -> None:
        nbytes, references = self._dropped.pop(hash(key), (0, []))
        if all(reference() is not None for reference in references):
            self.limit = min(self.limit + nbytes, self._highest)


class WorkloadCache(Generic[Kept]):
    """The most recently used workloads, up to a count and within a budget. Threads may share it."""

    def __init__(self, count: int) -> None:
        self._count, self._budget = count, CacheBudget()
        # With two locks, a workload that is kept does not wait for another thread's compiler.
        self._lock, self._building = ForkSafeLock(), ForkSafeLock()
        self._kept: OrderedDict[Hashable, tuple[Kept, Footprint]] = OrderedDict()
        # How many of them hold each block of memory, and the bytes of all those blocks.
        self._holders: dict[int, int] = {}
        self._nbytes = 0

    def __len__(self) -> int:
        return len(self._kept)

    def values(self) -> list[Kept]:
        """Returns what it keeps, the most recently used last."""
        with self._lock:
            return [workload for workload, _ in self._kept.values()]

    def get(self, key: Hashable, build: Callable[[], tuple[Kept, Footprint]]) -> Kept:
        """`build` gives the workload for a key that is not kept, and its footprint."""
        if (workload := self.find(key)) is not None:
            return workload
        with self._building:
            if (workload := self.find(key)) is None:
                workload, footprint = build()
                self.keep(key, workload, footprint)
            return workload

    def find(self, key: Hashable) -> Kept | None:
        with self._lock:
            if (kept := self._kept.get(key)) is None:
                return None
            self._kept.move_to_end(key)
            return kept[0]

    def keep(self, key: Hashable, workload: Kept, footprint: Footprint) -> None:
        """Adds a workload whatever its size, and drops the oldest until the others fit."""
        with self._lock:
            self._budget.note_miss(key)
            if key in self._kept:
                self._release(self._kept.pop(key)[1])
            self._kept[key] = workload, footprint
            for block, nbytes in footprint.items():
                self._holders[block] = holders = self._holders.get(block, 0) + 1
                self._nbytes += nbytes if holders == 1 else 0
            if len(self._kept) > self._count:
                self._release(self._kept.popitem(last=False)[1][1])
            most = self._budget.limit + sum(footprint.values())
            while self._nbytes > most and len(self._kept) > 1:
                oldest, (_, its) = self._kept.popitem(last=False)
                self._budget.note_drop(oldest, self._release(its))

    def _release(self, footprint: Footprint) -> int:
        """Returns the bytes that no other workload holds."""
        freed = 0
        for block, nbytes in footprint.items():
            self._holders[block] -= 1
            if not self._holders[block]:
                del self._holders[block]
                freed += nbytes
        self._nbytes -= freed
        return freed


# The programs that filters and Dask's blocks have run lately, which keep their classes in memory.
shared_cache = WorkloadCache[Any](_SHARED_COUNT)
