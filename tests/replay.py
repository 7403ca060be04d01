"""Runs a corpus of graphs here and at another commit, and compares the bits of the results."""

import argparse
import hashlib
import os
import subprocess
import sys
from functools import partial

import numpy as np

import sketch as sk
from benchmarks import fusion
from benchmarks.commits import checkout
from benchmarks.engines.ours import record
from benchmarks.models import MODELS
from benchmarks.rows import all_rows
from benchmarks.settings import CACHE, REPOSITORY
from tests.fuzz.generate import random_graph
from tests.fuzz.machine import runnable_targets

PARTS = ("rows", "fusion", "fuzz", "models")


def _row(row):
    return record(row).compile()(*row.arrays())


def _fusion(function):
    return sk.jit(function, layout="HW")(np.random.default_rng(0).random((300, 300), "float32"))


def _fuzzed(seed, script, targets):
    graph = random_graph(seed, script)
    workload = graph.replay(graph.outputs).compile(target=targets[seed % len(targets)])
    return workload(*(each.array for each in graph.entries if each.is_input))


def _model(model):
    return sk.from_onnx(model.path).compile()(*model.arrays())


def corpus(options):
    """Each graph's name, and a function that gives its results."""
    if "rows" in options.parts:
        for name, seed in (("row", None), ("second", 7)):
            yield from ((f"{name} {row.label}", partial(_row, row)) for row in all_rows(seed))
    if "fusion" in options.parts:
        yield from ((name, partial(_fusion, function)) for name, function in fusion.GRAPHS.items())
    if "fuzz" in options.parts:
        targets = runnable_targets()
        for seed in range(options.seed, options.seed + options.graphs):
            yield f"fuzz {seed}", partial(_fuzzed, seed, options.script, targets)
    if "models" in options.parts:
        yield from ((model.label, partial(_model, model)) for model in MODELS)


def digest(results):
    """Which NaN comes of two depends on the order that the C compiler gives their operands."""
    hashed = hashlib.sha256()
    for array in results if isinstance(results, tuple) else [results]:
        plain = np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array
        hashed.update(f"{array.dtype}{array.shape}".encode() + plain.tobytes())
    return hashed.hexdigest()


def _start(folder):
    settings = {"PYTHONPATH": str(REPOSITORY), "SKETCH_CACHE_DIR": str(CACHE / "kernels-replay")}
    command = [sys.executable, "-m", "tests.replay", *sys.argv[1:], "--worker"]
    environment = os.environ | settings | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def main():
    parser = argparse.ArgumentParser("python -m tests.replay", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--graphs", type=int, default=600, help="how many are the fuzzer's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--script", help="as for the fuzzer")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    graphs = dict(corpus(options))
    if options.worker:
        for run in graphs.values():
            print(digest(run()), flush=True)
        return 0

    for model in MODELS if "models" in options.parts else ():
        model.expected()  # Its first use exports the model.
    differences = 0
    with _start(checkout(options.commit)) as theirs, _start(REPOSITORY) as ours:
        for name in graphs:
            before, now = theirs.stdout.readline(), ours.stdout.readline()
            if not (before and now):
                theirs.kill()
                ours.kill()
                return f"{name}: failed {'here' if before else f'at {options.commit}'}"
            if before != now:
                differences += 1
                print(f"{name}: differs", flush=True)
    print(f"{differences} of {len(graphs)} graphs differ from {options.commit}")
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
