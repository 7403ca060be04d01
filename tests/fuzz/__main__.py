"""Checks random graphs in worker processes, so that a crash or a hang is a finding too."""

import argparse
import faulthandler
import os
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzz.check import check_graph
from tests.fuzz.generate import FAMILIES, random_graph
from tests.fuzz.machine import runnable_targets, sanitizer_environment
from tests.scripts import keep_drivers_caches_in

GRAPHS_PER_WORKER = 100
SECONDS_PER_GRAPH = 600
OCLGRIND = {"usual": [], "tight": ["--max-wgsize", "64", "--local-mem-size", "16384"]}


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--graphs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph; the rest count up")
    parser.add_argument("--target", help="by default, graphs take turns on all that run here")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--script", help=f"the ops of every graph, in letters of {''.join(FAMILIES)}"
    )
    parser.add_argument("--sanitize", action="store_true", help="use AddressSanitizer and UBSan")
    parser.add_argument("--tune", action="store_true", help="check that tuning changes no bit")
    parser.add_argument(
        "--oclgrind",
        choices=list(OCLGRIND),
        help="small graphs under its checks of races and bounds, on its own or a tight device",
    )
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def target_of(seed, options):
    targets = options.target.split(",")
    return targets[seed % len(targets)]


def graph_of(seed, options):
    return random_graph(seed, options.script, small=bool(options.oclgrind))


def command_for(seed, graphs, target, options):
    arguments = ["-m", "tests.fuzz", "--graphs", str(graphs), "--seed", str(seed)]
    script = ["--script", options.script] if options.script else []
    simulated = ["--oclgrind", options.oclgrind] if options.oclgrind else []
    return [*arguments, "--target", target, *script, *simulated, *["--tune"] * options.tune]


def work(options):
    """Prints each seed that passes, and stops at the first that does not."""
    faulthandler.enable()
    for seed in range(options.seed, options.seed + options.graphs):
        faulthandler.dump_traceback_later(SECONDS_PER_GRAPH, exit=True)
        try:
            check_graph(graph_of(seed, options), target_of(seed, options), options.tune)
            if options.oclgrind:
                complaints = Path(os.environ["OCLGRIND_LOG"]).read_text()
                assert not complaints, complaints[:4000]
        except AssertionError as error:
            sys.exit(str(error) or traceback.format_exc())
        print(seed, flush=True)


def supervise(seeds, options, environment):
    failures = 0
    while seeds:
        command = command_for(seeds[0], len(seeds), options.target, options)
        with tempfile.NamedTemporaryFile() as log:
            checks = ["oclgrind", "--data-races", "--log", log.name]
            simulator = [*checks, *OCLGRIND[options.oclgrind]] if options.oclgrind else []
            worker = subprocess.run(
                [*simulator, sys.executable, *command, "--worker"],
                env=environment,
                cwd=Path(__file__).parents[2],
                capture_output=True,
                text=True,
            )
        if worker.returncode == 0:
            break
        passed = min(len(worker.stdout.splitlines()), len(seeds) - 1)
        report(seeds[passed], worker, options)
        failures, seeds = failures + 1, seeds[passed + 1 :]
    return failures


def report(seed, worker, options):
    repro = ["python", *command_for(seed, 1, target_of(seed, options), options)]
    details = worker.stderr
    if "\noutputs: " not in details:
        try:
            details = f"{graph_of(seed, options)}\nexit {worker.returncode}\n{details}"
        except Exception:
            details += "(while recording the graph)"
    print(f"FAILED {shlex.join(repro + ['--sanitize'] * options.sanitize)}\n{details}", flush=True)


def main():
    options = parse_arguments()
    if options.worker:
        return work(options)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="sketch-fuzz-") as cache:
        os.environ.setdefault("SKETCH_CACHE_DIR", cache)
        keep_drivers_caches_in(os.environ["SKETCH_CACHE_DIR"])
        options.target = "opencl" if options.oclgrind else options.target
        options.target = options.target or ",".join(runnable_targets())
        extra = sanitizer_environment() if options.sanitize else {}
        if extra is None:
            return "the compiler has no AddressSanitizer runtime; install gcc's libasan"
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **extra}
        seeds = range(options.seed, options.seed + options.graphs)
        length = max(1, min(GRAPHS_PER_WORKER, -(-len(seeds) // options.jobs)))
        batches = [seeds[start : start + length] for start in range(0, len(seeds), length)]
        with ThreadPoolExecutor(options.jobs) as pool:
            failures = sum(pool.map(lambda batch: supervise(batch, options, environment), batches))
    seconds = time.monotonic() - started
    print(f"{len(seeds)} graphs on {options.target}: {failures} failed, {seconds:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
