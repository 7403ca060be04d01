"""Says in words what a planned kernel reads, does and writes."""

import textwrap
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from sketch.ir import stages
from sketch.ir.graph import Origin
from sketch.ir.printing.listing import ArrayNames, tensor_text
from sketch.ir.stages import Access, Buffer, Stage

# A sequence of up to this many items is looked for again right after itself.
_LONGEST_PERIOD = 200
_MOST_OPS, _MOST_ARRAYS = 40, 12
_WIDTH, _LABEL_WIDTH = 92, 8


def describe_kernel(
    kernel: stages.PlannedKernel, methods: Sequence[str], arrays: ArrayNames
) -> list[str]:
    """Returns lines such as "reads:  float32[8, 64] x".

    `methods` says how each of the kernel's stages is computed, or else how the whole kernel is.
    """
    own = [each for each in kernel.work if isinstance(each, Stage)]
    if len(own) != len(methods) or len(own) == 1:
        work = [fact for stage in own for fact in _work(stage)] or [("ops", _ops(kernel.origins))]
        return _lines(kernel.loads, work, kernel.stores, "; ".join(methods), arrays)
    lines = []
    for number, (stage, method) in enumerate(zip(own, methods, strict=True), 1):
        described = _lines(stage.loads, _work(stage), stage.writes, method, arrays)
        lines += [f"stage {number} of {len(own)}:", *(f"  {line}" for line in described)]
    return lines


def whole_tensor(buffer: Buffer) -> str:
    return tensor_text((buffer.size,) if buffer.shape is None else buffer.shape, buffer.dtype)


def repeats_in(items: Sequence[Hashable], least: int) -> Iterator[tuple[int, int, int]]:
    """Cuts a sequence into runs, and yields the start, the period and the count of repeats of each.

    Only `least` repeats or more count. Any other item is a run of its own.
    """
    start = 0
    while start < len(items):
        period, count = 1, 1
        for length in range(1, min(_LONGEST_PERIOD, (len(items) - start) // least) + 1):
            end = start + length
            while end < len(items) and items[end] == items[end - length]:
                end += 1
            if (found := (end - start) // length) >= least and found * length > period * count:
                period, count = length, found
        yield start, period, count
        start += period * count


def _lines(
    loads: Sequence[Access],
    work: Sequence[tuple[str, str]],
    stores: Sequence[Access],
    method: str,
    arrays: ArrayNames,
) -> list[str]:
    facts = [("reads", _arrays(loads, arrays)), *work, ("writes", _arrays(stores, arrays))]
    return [
        line
        for label, text in [*facts, ("method", method)]
        for line in textwrap.wrap(
            text,
            _WIDTH,
            initial_indent=f"{label}:".ljust(_LABEL_WIDTH),
            subsequent_indent=" " * _LABEL_WIDTH,
        )
    ]


def _work(stage: Stage) -> list[tuple[str, str]]:
    if not stage.anchors:
        return [("ops", _ops(stage.after))]
    parts = {"before": stage.before, "anchor": stage.anchor_ops, "after": stage.after}
    return [(label, _ops(origins)) for label, origins in parts.items()]


def _ops(origins: Sequence[Origin]) -> str:
    """Returns the ops with their settings. Those that repeat, as a loop's do, are named once."""
    ops = [f"{x.name}({x.detail})" if x.detail else x.name for x in origins]
    shown, count = list[str](), 0
    for start, period, times in repeats_in(ops, least=3):
        if count >= _MOST_OPS:
            return f"{', '.join(shown)} and {len(ops) - start} more"
        text, count = ", ".join(ops[start : start + period]), count + period
        shown.append(text if times == 1 else f"{times} times [{text}]")
    return ", ".join(shown)


def _arrays(accesses: Sequence[Access], arrays: ArrayNames) -> str:
    """Returns each array once, by its whole shape and its name."""
    touched: Counter[Buffer] = Counter()
    for access in dict.fromkeys(accesses):
        touched[access.buffer] += access.nbytes
    texts: dict[str, str] = {}
    for buffer, nbytes in touched.items():
        text = f"{whole_tensor(buffer)} {(name := arrays.of(buffer))}"
        if buffer.space == "local":
            texts[name] = f"{text} row by row"
        else:
            texts[name] = text if nbytes >= buffer.nbytes else f"part of {text}"
    shown, more = list(texts.values())[:_MOST_ARRAYS], len(texts) - _MOST_ARRAYS
    return ", ".join(shown) + (f" and {more} more" if more > 0 else "")
