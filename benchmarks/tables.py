"""Results as lines for a terminal, and as Markdown."""

from __future__ import annotations

from collections.abc import Sequence

from benchmarks.harness import Record
from benchmarks.results import Results, by_group, limit, ratio, summary
from benchmarks.settings import NOT_HELD_TO_AVX2, OURS, PEERS

TITLES = {
    "torch": "PyTorch",
    "compile": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "opencv": "OpenCV",
    "halide": "Halide",
    "numba": "Numba",
    "cupy": "CuPy",
}
_IN_SECONDS = ("first-result", "cold-compile")
_SIZES = {"base": "As listed", "batch": "10x batch", "taller": "10x height"}


def _time(record: Record, engine: str) -> str:
    time = record["times"].get(engine)
    if time is None:
        return "failed" if engine in record["errors"] else "-"
    if record["group"] in _IN_SECONDS:
        return f"{time / 1e6:.2f}"
    return f"{time:.1f}" if time < 100 else f"{time:.0f}"


def cells(record: Record, engines: Sequence[str]) -> dict[str, str]:
    """One row of a table, by column title."""
    row = {"Row": record["label"]} | {TITLES.get(e, e): _time(record, e) for e in engines}
    speedup, bound, ours = ratio(record), limit(record), record["times"].get("sketch")
    return row | {
        "Ratio": f"{speedup:.2f}x" if speedup else "-",
        "Limit": f"{_time(record, bound)} {bound}" if bound else "-",
        "Of limit": f"{record['times'][bound] / ours:.0%}" if bound and ours else "-",
        "Kernels": str(record.get("kernels", "-")),
    }


def scaling_cells(record: Record) -> dict[str, str]:
    row = {"Row": record["label"]}
    for size, title in _SIZES.items():
        times = record["ns_per_element"][size]
        row[title] = "{sketch:.3f} ({floor:.3f})".format(**times) if len(times) == 2 else "failed"
    extra = [f"{count / 1024:.0f}" for count in record.get("extra_bytes", ())] or ["-", "-"]
    return row | {"Extra KiB": extra[0], "Extra KiB, 10x batch": extra[1]}


def line(row: dict[str, str], heading: bool = False) -> str:
    """Padded for a terminal."""
    texts = {title: title if heading else text for title, text in row.items()}
    widths = {"Limit": 11} | dict.fromkeys(_SIZES.values(), 15)
    padded = (text.rjust(widths.get(title, max(len(title), 7))) for title, text in texts.items())
    return " ".join([texts["Row"].ljust(24), *list(padded)[1:]])


def _table(rows: Sequence[dict[str, str]]) -> str:
    titles = [title for title in rows[0] if any(row[title] != "-" for row in rows)]
    rule = ["---" if title in ("Row", "Work") else "---:" for title in titles]
    lines = [titles, rule, *([row[title] for title in titles] for row in rows)]
    return "\n".join(f"| {' | '.join(each)} |" for each in lines)


def not_held_note() -> str:
    return (
        f"Not held to AVX2, for want of a setting: {', '.join(map(TITLES.get, NOT_HELD_TO_AVX2))}."
    )


def markdown(results: Results) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    where = results.get("device") or f"{machine['cpu']}, {machine['threads']} threads"
    parts = [f"`{results['command']}` on {where}; {versions}."]
    if results["target"] == "avx2":
        parts.append(not_held_note())
    if results["benchmark"] == "scaling":
        parts.append("Nanoseconds per input element, with the floor's in brackets.")
        return "\n\n".join([*parts, _table([scaling_cells(each) for each in results["records"]])])
    if any(record.get("borrowed") for record in results["records"]):
        parts.append("Some peers' times are from an earlier run.")
    for group, records in by_group(results["records"]).items():
        rows = [
            {"Row": "", "Work": record["work"]} | cells(record, (*OURS, *PEERS))
            for record in records
        ]
        unit = "seconds" if group in _IN_SECONDS else "µs"
        means = summary(records, results["target"]) or "no ratios"
        parts += [f"### {group}", f"Times in {unit}. Geometric mean: {means}.", _table(rows)]
    return "\n\n".join(parts)
