"""Chains two matrix products, and the stages between them, over a block of rows at a time.

Where each stage makes a row from that row alone, what they hand on need never be stored whole.
Attention is such a chain: a product, a softmax and a product.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from sketch.cpu import machine
from sketch.cpu.algorithms import choose_algorithm
from sketch.cpu.machine import Target
from sketch.cpu.skinny import is_matmul
from sketch.ir.stages import Access, Apply, Buffer, Formula, Number, Stage, Term
from sketch.ir.terms import intermediate
from sketch.ir.view import Axis, View
from sketch.symbolic import max, min


def is_product(stage: Stage) -> bool:
    """Returns whether a stage multiplies rows by a matrix, in register tiles."""
    return stage.algorithm in ("direct", "planar") and is_matmul(stage)


def is_in_blocks(chain: Sequence[Stage]) -> bool:
    """Returns whether a kernel's stages are such a chain."""
    return len(chain) > 1 and is_product(chain[0]) and is_product(chain[-1])


def row_count(stage: Stage) -> int:
    return math.prod(stage.shape[:-1])


def with_blocks(stages: Sequence[Stage], target: Target, dynamic: bool) -> list[tuple[Stage, ...]]:
    """Returns the stages, each alone or in its chain.

    Unrelated stages that lay between those of a chain are moved ahead of it.
    """
    # A product of many rows by a few columns is streamed when alone, but in a chain it is tiled.
    tiled = [
        choose_algorithm(stage, target, dynamic, may_stream=False)
        if stage.algorithm == "streamed" and stage.shape[-2] > machine.SKINNY
        else stage
        for stage in stages
    ]
    finder, done, at = _BlockFinder(tiled), list[tuple[Stage, ...]](), 0
    while at < len(stages):
        chain = finder.chain_from(at)
        if len(chain) == 1:
            done.append((stages[finder.order[at]],))
        elif chain[-1] < at + len(chain):
            done.append(finder.through_scratch(chain))
        else:
            finder.bring_together(chain)
            continue
        at += len(chain)
    return done


class _BlockFinder:
    """Finds chains. It refers to stages by their places in `order`, which it may change."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = stages
        self.order = list(range(len(stages)))
        self._places = list(self.order)
        self._writers = Counter(store.buffer for stage in stages for store in stage.stores)
        self._readers: dict[Buffer, set[int]] = defaultdict(set)
        for index, stage in enumerate(stages):
            for load in stage.loads:
                self._readers[load.buffer].add(index)

    def stage_at(self, place: int) -> Stage:
        return self._stages[self.order[place]]

    def chain_from(self, start: int) -> list[int]:
        """Returns the places of a chain that starts at `start` and pays, or else just `start`."""
        first, chain, written = self.stage_at(start), [start], dict[Buffer, Access]()
        while is_product(first) and len(chain) < machine.MOST_BLOCK_STAGES:
            written |= {store.buffer: store for store in self.stage_at(chain[-1]).stores}
            later = [at for buffer in written for at in self._read_at(buffer) if at > chain[-1]]
            if not later or not _takes_rows(stage := self.stage_at(min(later)), written, first):
                break
            chain.append(min(later))
            if is_product(stage):
                is_private = first.stores[0].buffer in self._private(chain)
                return chain if is_private and _pays([*map(self.stage_at, chain)]) else [start]
        return [start]

    def bring_together(self, chain: Sequence[int]) -> None:
        """Moves the stages that lie between those of a chain ahead of it."""
        span = range(chain[0], chain[-1] + 1)
        moved = [self.order[at] for at in sorted(span, key=chain.__contains__)]
        for at, index in zip(span, moved, strict=True):
            self.order[at], self._places[index] = index, at

    def through_scratch(self, chain: Sequence[int]) -> tuple[Stage, ...]:
        """Returns a chain's stages, with what only they read kept in scratch memory."""
        local = {buffer: replace(buffer, space="local") for buffer in self._private(chain)}
        return tuple(_computed_once([self.stage_at(at).with_buffers(local) for at in chain]))

    def _read_at(self, buffer: Buffer) -> set[int]:
        """Returns the places of the stages that load a buffer."""
        return {self._places[index] for index in self._readers[buffer]}

    def _private(self, chain: Sequence[int]) -> list[Buffer]:
        """Returns the buffers that nothing outside the chain touches."""
        written = (store.buffer for at in chain[:-1] for store in self.stage_at(at).stores)
        own = (x for x in written if x.space == "arena" and self._writers[x] == 1)
        return [buffer for buffer in own if self._read_at(buffer) <= {*chain}]


def _takes_rows(stage: Stage, written: Mapping[Buffer, Access], first: Stage) -> bool:
    """Returns whether each row of a stage needs only that row of what the chain has `written`."""
    rows, last = row_count(first), len(stage.shape) - 1
    if is_product(stage):
        fits = stage.shape[-2] == first.shape[-2]
        fits &= not any(load.buffer in written for load in stage.weights.loads)
    elif stage.anchors:
        moving = [axis for axis in stage.outer if stage.shape[axis] > 1]
        fits = stage.algorithm == "reduction" and stage.spatial == (last,)
        fits = fits and not stage.inner and moving == sorted(moving)
    else:
        fits = last > 0
    # Lanes of another width would change the order of a sum.
    bits = stage.lane_bits
    fits &= bits == first.lane_bits if stage.anchors else bits <= first.lane_bits
    loads = [load for load in stage.loads if load.buffer in written]
    sides = (side for load in loads for side in (load, written[load.buffer]))
    return fits and row_count(stage) == rows and all(_lies_by_rows(x, rows) for x in sides)


def _lies_by_rows(access: Access, rows: int) -> bool:
    """Returns whether row r of an access keeps to part r of `rows` equal parts of its buffer."""
    view, (pitch, rest) = access.view, divmod(access.buffer.size, rows)
    if type(access) is not Access or rest or view.axes[-1].table:
        return False
    ends = view.offset, view.offset + view.axes[-1].stride * (view.axes[-1].length - 1)
    is_within = 0 <= min(ends) <= max(ends) < pitch
    return is_within and view.runs(range(len(view.axes) - 1)) == [Axis(rows, pitch)]


def _pays(chain: Sequence[Stage]) -> bool:
    """Returns whether running these stages over blocks is quicker than running them apart.

    Each block reads both matrices whole, where a product alone would share them between threads.
    """
    matrices = [stage.weights for stage in (chain[0], chain[-1])]
    nbytes = sum(math.prod(x.shape[-4:]) * x.dtypes[0].itemsize for x in matrices)
    rows = row_count(chain[0])
    # With fewer rows, threads would share a reduction's sums, in another order.
    if rows < machine.ENOUGH_ITEMS or not any(x.algorithm == "reduction" for x in chain):
        return False
    if any(matrix.is_constant for matrix in matrices):
        return nbytes <= machine.FAR_BYTES
    return nbytes <= machine.CORE_CACHE_BYTES or rows >= machine.STRIPS * machine.BLOCK_ROWS


def _computed_once(chain: list[Stage]) -> Iterator[Stage]:
    """Yields the stages of a chain, changed so that a costly value is computed only once.

    Later stages load what an elementwise stage has stored. A reduction's costly prologue that later
    ones repeat, as a softmax's exponential, becomes a stage of its own.
    """
    for at in range(len(chain)):
        if chain[at].algorithm == "reduction" and (apart := _prologue_apart(chain[at:])):
            first, *chain[at:] = apart
            yield first
        yield (stage := chain[at])
        if stage.anchors:
            continue
        keys, dense = _keys(stage.epilogue), View.dense(stage.shape)
        for result, store in zip(stage.epilogue.results, stage.stores, strict=True):
            is_whole = store.view == dense and store.buffer.size == dense.distinct
            if is_whole and isinstance(stage.epilogue.terms[result], Apply):
                chain[at + 1 :] = (_loading(x, keys[result], store.buffer) for x in chain[at + 1 :])


def _prologue_apart(stages: list[Stage]) -> list[Stage]:
    """Returns a stage that stores the first one's prologue, and then `stages` loading that.

    It returns none unless the prologue is costly and a later stage repeats it.
    """
    stage, formula = stages[0], stages[0].prologue
    if len(formula.results) > 1 or formula.cost <= machine.KEPT_COST:
        return []
    new = intermediate(formula.shape, formula.dtypes[0], space="local")
    rest = [_loading(each, _keys(formula)[formula.results[0]], new.buffer) for each in stages]
    if rest[1:] == stages[1:]:
        return []
    # The value overwrites its operand, if nothing reads that afterwards.
    read = {load.buffer for each in rest for load in each.loads}
    read |= {x.buffer for x in formula.loads if (x.view, x.dtype) != (new.view, new.dtype)}
    spare = (x for x in formula.loads if x.buffer.space == "local" and x.buffer not in read)
    store = next((x for x in spare if x.buffer.size == new.buffer.size), new)
    first = Stage(formula, (store,), store.view.order, after=stage.before or stage.anchor_ops)
    return [first, *(each.with_buffers({new.buffer: store.buffer}) for each in rest)]


def _keys(formula: Formula) -> list[Hashable]:
    """Returns a key for each term, equal for terms with equal rows however those are numbered."""
    keys: list[Hashable] = []
    for term in formula.terms:
        if isinstance(term, Apply):
            keys.append((term.function, term.dtype, *(keys[at] for at in term.operands)))
        elif isinstance(term, Number):
            keys.append(term)
        elif type(term) is Access and term.view.shape == formula.shape:
            view, leading = term.view, range(len(formula.shape) - 1)
            keys.append((term.buffer, term.dtype, view.offset, view.axes[-1], *view.runs(leading)))
        else:
            keys.append(object())
    return keys


def _loading(stage: Stage, key: Hashable, kept: Buffer) -> Stage:
    """Returns the stage with a load from `kept` in place of the term that has this `key`."""
    formula = stage.main_formula
    if key not in (keys := _keys(formula)):
        return stage
    terms: list[Term] = list(formula.terms)
    terms[keys.index(key)] = Access(kept, View.dense(formula.shape), kept.dtype)
    return stage.with_main_formula(replace(formula, terms=tuple(terms)).pruned())
