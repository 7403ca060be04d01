"""Each row's ratio as a bar, beside the ratio that its limit allows."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from benchmarks.results import Results, best, by_group, limit, ratio
from benchmarks.settings import PEERS


def draw(results: Results, path: Path) -> None:
    records = [record for record in results["records"] if "times" in record and ratio(record)]
    if not records:
        raise SystemExit("nothing to plot: no row has times for both sketch and a peer")
    groups = by_group(records)
    figure = Figure(figsize=(8, 1.2 + 0.2 * len(records) + 0.3 * len(groups)), layout="constrained")
    heights = [len(each) + 0.5 for each in groups.values()]
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (group, rows) in zip(panels, groups.items(), strict=True):
        for place, record in enumerate(rows):
            speedup = ratio(record)
            axes.barh(place, speedup - 1, left=1, color="#2f6fb3" if speedup >= 1 else "#c8553d")
            if bound := limit(record):
                allowed = best(record, PEERS) / record["times"][bound]
                axes.plot(allowed, place, "|", color="black", markersize=9)
            beside = axes.get_yaxis_transform()
            axes.text(1.01, place, f"{speedup:.2f}x", transform=beside, va="center", size=8)
        axes.set_yticks(range(len(rows)), [record["label"] for record in rows], size=8)
        axes.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
        axes.set_title(group, loc="left", size=10, weight="bold")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(axis="x", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xscale("log", base=2)
    panels[-1].xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    panels[-1].xaxis.set_minor_formatter(NullFormatter())
    panels[-1].set_xlabel("Fastest peer's time over ours. A tick marks the row's limit.")
    figure.savefig(path, dpi=110)
