"""Rewrites the list of NumPy's functions in docs/ops.md from the table that answers them."""

import re
from collections import defaultdict

import numpy as np

import sketch as sk
from sketch.protocols import TRANSLATIONS, spelling
from tests.scripts import REPOSITORY

PAGE = REPOSITORY / "docs" / "ops.md"
BETWEEN = re.compile(r"(?<=<!-- coverage -->\n).*?(?=<!-- end -->)", re.DOTALL)
TOPICS = {
    "Elementwise": "elementwise composed activations",
    "Reductions and scans": "reductions scans",
    "Leaving NaN out": "nans",
    "Order": "ordering sorting",
    "Picking": "picking searching gathering indexing",
    "Storing and counting": "scattering counting",
    "Products and norms": "products einsum linear_algebra",
    "Signals": "signals",
    "Rearranging and views": "rearranging shaping padding views",
    "Joining and splitting": "joining",
    "Making and asking": "creating",
}


def table():
    topics = {module: topic for topic, modules in TOPICS.items() for module in modules.split()}
    names = defaultdict(set)
    for key, translation in TRANSLATIONS.items():
        module = getattr(translation, "_lowering", translation).__module__.rpartition(".")[2]
        name = spelling(key).removeprefix("np.").removeprefix("lib.stride_tricks.")
        topic = "Leaving NaN out" if re.match(r"nan[a-z]", name) else topics[module]
        names["`scipy.special`" if name.startswith("scipy") else topic].add(
            name.replace("scipy.special.", "")
        )
    names["`Tensor` has"] = {name for name in dir(sk.Tensor) if name[0] != "_"}
    order = [*TOPICS, "`scipy.special`", "`Tensor` has"]
    rows = (f"| {topic} | `{' '.join(sorted(names[topic]))}` |\n" for topic in order)
    return "| Topic | Functions |\n|---|---|\n" + "".join(rows)


def listed():
    return BETWEEN.search(PAGE.read_text("utf-8"))[0]


def is_newer_than_numpy(name):
    optional = "cumulative_sum cumulative_prod unstack matvec vecmat minmax fix"
    return name in optional.split() and not hasattr(np, name)


if __name__ == "__main__":
    PAGE.write_text(BETWEEN.sub(table(), PAGE.read_text("utf-8")), "utf-8")
