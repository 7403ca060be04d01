"""Finds the stages that no target could chain with the next one, and the reason for each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sketch.ir.stages import Buffer, Stage
from sketch.plan.reasons import OUTPUTS, UNFUSED


class StageEnd(NamedTuple):
    """What follows a stage."""

    # Whether the next stage reads its results.
    feeds_next: bool
    # Why its kernel has to end here. It is empty where the target may decide.
    reason: str


def endings_of(stages: Sequence[Stage], fuse: bool) -> list[StageEnd]:
    """Returns what follows each of `stages`, which are in the order that they run."""
    readers: dict[Buffer, list[int]] = defaultdict(list)
    for index, stage in enumerate(stages):
        for buffer in dict.fromkeys(load.buffer for load in stage.loads):
            readers[buffer].append(index)
    writers = Counter(store.buffer for stage in stages for store in stage.stores)

    def ending(index: int, stage: Stage) -> StageEnd:
        later = sorted({i for s in stage.stores for i in readers[s.buffer] if i > index})
        feeds_next, reason = later[:1] == [index + 1], ""
        if not fuse:
            reason = UNFUSED
        elif stage.reason and later:
            reason = stage.reason
        elif not later:
            reason = OUTPUTS
        elif any(store.buffer.space == "output" for store in stage.stores):
            reason = "a result is an output, so it has to be written whole"
        elif any(writers[store.buffer] > 1 for store in stage.stores):
            reason = "its result is written in place, as a piece of a concatenation"
        elif len(later) > 1:
            ops = ((stages[i].anchor_ops or stages[i].after)[:1] for i in later)
            names = ", ".join(dict.fromkeys(each[0].name if each else "a copy" for each in ops))
            reason = f"its results are read in {len(later)} separate passes, by {names}"
        elif not feeds_next:
            reason = "the kernel that reads its result has to wait for another one"
        return StageEnd(feeds_next, reason)

    return [ending(index, stage) for index, stage in enumerate(stages)]
