"""Has a labelling hand on its count, in place of a reduction that finds its highest label."""

from collections.abc import Sequence
from dataclasses import replace

from sketch.ir.graph import Label, Reduce
from sketch.ir.stages import Access, Result, Stage
from sketch.ir.terms import intermediate


def with_label_counts(stages: Sequence[Stage]) -> list[Stage]:
    """Returns the stages, with each such reduction left as its epilogue alone, if it has one."""
    done = dict(enumerate(stages))
    labellers: dict[Access, int] = {}
    for index, stage in enumerate(stages):
        if stage.anchors and isinstance(stage.anchors[0], Label):
            stored = zip(stage.stores, stage.epilogue.results, strict=True)
            labellers |= {x: index for x, at in stored if type(stage.epilogue.terms[at]) is Result}
        labels = stage.prologue.plain_load
        is_maximum = stage.anchors == (Reduce("max", tuple(range(len(stage.shape)))),)
        if labels is None or labels not in labellers or not is_maximum:
            continue
        labeller = done[labellers[labels]]
        if labeller.count is None and len(stage.epilogue.terms) == len(stage.stores) == 1:
            after = labeller.after + stage.anchor_ops + stage.after
            done[labellers[labels]] = replace(labeller, count=stage.stores[0], after=after)
            del done[index]
            continue
        count = labeller.count or intermediate(stage.shape, labels.dtype)
        done[labellers[labels]] = replace(labeller, count=count)
        done[index] = _without_anchor(stage, count)
    return list(done.values())


def _without_anchor(stage: Stage, total: Access) -> Stage:
    epilogue = stage.epilogue.with_terms(lambda term: total if type(term) is Result else term)
    ops = stage.anchor_ops + stage.after
    return Stage(epilogue, stage.stores, stage.order, after=ops, reason=stage.reason)
