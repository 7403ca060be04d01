"""The cache of plans: it plans a class of shapes once, and binds each shape in microseconds.

A class is planned on symbolic lengths, so it holds the guards under which that plan is the one for
another shape too. Classes are kept on disk, and in memory for as long as any of their shapes is.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import replace

from sketch.cpu.constants import SHARED_BYTES
from sketch.ir.graph import Graph
from sketch.ir.lengths import Skeleton
from sketch.locks import no_fork
from sketch.native import programs
from sketch.native.images import Binding, LoadedImage
from sketch.targets.options import Infos, PlanOptions, Recorder

# Symbolic lengths make planning slower, so they are given up after so many classes that served
# no second shape.
_MOST_MISSES = 8


class Classes:
    """The classes of one key that are in memory, the latest first. Each keeps this object alive."""

    def __init__(self) -> None:
        self.references: list[weakref.ref[LoadedImage]] = []
        # How many have been planned since one last served a new shape.
        self.misses = 0

    def bind(self, lengths: Sequence[int]) -> Binding | None:
        """Returns the program for these lengths, if they are in one of the classes."""
        for reference in self.references:
            if (loaded := reference()) and (binding := loaded.bind(lengths)):
                self.misses = 0
                return binding
        return None


_classes: weakref.WeakValueDictionary[Hashable, Classes] = weakref.WeakValueDictionary()
_owners: weakref.WeakKeyDictionary[LoadedImage, Classes] = weakref.WeakKeyDictionary()


def classes_beside(loaded: LoadedImage) -> Classes:
    """Returns all the classes of this one's key. Keeping those saves looking the key up again."""
    return _owners[loaded]


def in_memory(key: Hashable, lengths: Sequence[int], options: PlanOptions) -> Binding | None:
    """Returns the program for these lengths, if their class is in memory."""
    classes = _classes.get((key, options))
    return classes.bind(lengths) if classes else None


def found(key: Hashable, lengths: Sequence[int], options: PlanOptions) -> Binding | None:
    """Returns the program for these lengths, if their class is in memory or on disk."""
    if binding := in_memory(key, lengths, options):
        return binding
    if isinstance(key, str) and (loaded := programs.find_image((key, options), lengths)):
        return _kept((key, options), loaded, lengths)
    return None


def bound(
    key: Hashable,
    lengths: Sequence[int],
    options: PlanOptions,
    record: Recorder,
    stores_weights: bool = False,
) -> Binding:
    """Returns the program for the graph that `record(lengths)` gives, which is seldom called.

    `key` stands for all that the graph depends on but `lengths`. If it is a string, it means the
    same in any process, and its plans are kept on disk. A large constant is the user's data, so a
    plan that has one is written only if the caller `stores_weights`.

    `record` is given `lengths` itself, and may then be given symbolic ones.
    """
    if binding := found(key, lengths, options):
        return binding
    # A warm start imports nothing of the compiler.
    with no_fork:
        from sketch.targets.compiling import image_for

        classes = _classes.setdefault((key, options), Classes())
    classes.misses += 1
    may_serve_others = bool(lengths) and not options.tune and classes.misses <= _MOST_MISSES
    loaded = image_for(lengths, options, record, may_serve_others)
    is_small = all(each.nbytes < SHARED_BYTES for each in loaded.image.constants)
    if isinstance(key, str) and (is_small or stores_weights):
        programs.store_image((key, options), lengths, loaded)
    return _kept((key, options), loaded, lengths)


def _kept(key: Hashable, loaded: LoadedImage, lengths: Sequence[int]) -> Binding:
    with no_fork:
        classes = _owners[loaded] = _classes.setdefault(key, Classes())
        classes.references = [weakref.ref(loaded), *(x for x in classes.references if x())]
    return loaded.bind_own(lengths)


def bound_graph(graph: Graph, inputs: Infos, outputs: Infos, options: PlanOptions) -> Binding:
    """Returns the program for a graph. If dynamic, it shares a plan with those of other lengths."""
    skeleton = Skeleton(graph, vary=options.dynamic)
    return bound(skeleton.key, skeleton.lengths, options, recorder_of(skeleton, inputs, outputs))


def recorder_of(skeleton: Skeleton, inputs: Infos, outputs: Infos) -> Recorder:
    def record(lengths: Sequence[int]) -> tuple[Graph, Infos, Infos]:
        own = skeleton.at(lengths)
        sides = zip((inputs, outputs), (own.inputs, own.outputs), strict=True)
        inward, outward = (
            {name: replace(infos[name], shape=node.shape) for name, node in nodes.items()}
            for infos, nodes in sides
        )
        return own, inward, outward

    return record
