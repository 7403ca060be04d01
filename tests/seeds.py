"""Drives every random tester: its command line, its report of a failure, and its seeds in pytest.

A tester is a function of a seed that raises if it finds a fault. It prints the program that it has
drawn before it runs it, so that even a crash or a hang is reported with that program.
"""

import argparse
import contextlib
import faulthandler
import inspect
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from tests.fuzz.machine import runnable_targets, sanitizer_environment
from tests.scripts import REPOSITORY, keep_drivers_caches_in

SEEDS_PER_WORKER = 100
# What is printed ahead of each seed. It tells how far a worker got.
HEADING = "==== seed "


class Option(NamedTuple):
    """One of a tester's own options. Its default and its type are those of the parameter."""

    help: str
    choices: Sequence[str] | None = None


@dataclass(frozen=True)
class RandomTester:
    """`check(seed, **options)`, as `python -m module` and pytest run it."""

    module: str
    check: Callable
    # How many seeds the command tries by default.
    count: int
    options: Mapping[str, Option] = field(default_factory=dict)
    # The default of --targets, where `check` has a parameter `target`.
    targets: str = "default"
    # So many seeds in a row get one target. A tester that cycles through its cases needs more.
    seeds_per_target: int = 1
    # A seed that takes longer counts as a hang.
    seconds_per_seed: int = 600
    # Given the options, a context that gives the words to put ahead of a worker's command.
    launcher: Callable = lambda options: contextlib.nullcontext([])

    def run(self, seeds, **options):
        """Checks a seed or a range of them in this process. An error notes how to repeat it."""
        for seed in [seeds] if isinstance(seeds, int) else seeds:
            print(f"{HEADING}{seed}")
            try:
                self.check(seed, **options)
            except BaseException as error:
                error.add_note(f"Seed {seed} failed. To repeat it: {self._repeat(seed, options)}")
                raise

    def main(self, description):
        """Checks the seeds that the command line asks for, in worker processes, and exits."""
        given = self._parser(description).parse_args()
        if given.worker:
            self._work(given)
            return
        started, seeds = time.monotonic(), range(given.seed, given.seed + given.count)
        sanitizing = sanitizer_environment() if given.sanitize else {}
        if sanitizing is None:
            sys.exit("the compiler has no AddressSanitizer runtime; install gcc's libasan")
        length = max(1, min(SEEDS_PER_WORKER, -(-len(seeds) // given.jobs)))
        parts = batches(seeds.start, seeds.stop, length)
        with tempfile.TemporaryDirectory(prefix="sketch-seeds-") as cache:
            keep_drivers_caches_in(os.environ.setdefault("SKETCH_CACHE_DIR", cache))
            if "all" in given.targets:
                given.targets = runnable_targets()
            environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **sanitizing}
            with ThreadPoolExecutor(given.jobs) as pool:
                failures = sum(pool.map(lambda x: self._supervise(x, given, environment), parts))
        print(f"{len(seeds)} seeds: {failures} failed, {time.monotonic() - started:.0f} s")
        sys.exit(failures > 0)

    @property
    def _defaults(self):
        parameters = inspect.signature(self.check).parameters
        return {name: parameter.default for name, parameter in parameters.items()}

    def _parser(self, description):
        parser = argparse.ArgumentParser(f"python -m {self.module}", description=description)
        parser.add_argument("--seed", type=int, default=0, help="the first; the rest count up")
        parser.add_argument("--count", type=int, default=self.count, help="how many seeds")
        parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
        parser.add_argument("--sanitize", action="store_true", help="use ASan and UBSan")
        parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
        if "target" in self._defaults:
            parser.add_argument(
                "--targets",
                type=lambda text: text.split(","),
                default=self.targets,
                help='those that the seeds take turns on, with commas: "default" names no target, '
                f'and "all" stands for every CPU target that runs here (default: {self.targets})',
            )
        else:
            parser.set_defaults(targets=[])
        for name, (help, choices) in self.options.items():
            default = self._defaults[name]
            kind = {"choices": choices, "type": str if default is None else type(default)}
            kind = {"action": "store_true"} if default is False else kind
            parser.add_argument(_flag(name), default=default, help=help, **kind)
        return parser

    def _options_of(self, seed, given):
        options = {name: getattr(given, name) for name in self.options}
        if given.targets:
            target = given.targets[seed // self.seeds_per_target % len(given.targets)]
            options["target"] = None if target == "default" else target
        return options

    def _arguments(self, seeds, options):
        """Returns the arguments with which Python checks a range of seeds."""
        words = ["-m", self.module, "--seed", str(seeds[0]), "--count", str(len(seeds))]
        if "target" in self._defaults:
            words += ["--targets", options.get("target") or "default"]
        for name in self.options:
            if (value := options.get(name, self._defaults[name])) != self._defaults[name]:
                words += [_flag(name)] if value is True else [f"{_flag(name)}={value}"]
        return words

    def _repeat(self, seed, options):
        return shlex.join(["python", *self._arguments([seed], options)])

    def _work(self, given):
        """Stops at the first seed that fails, since the process may no longer be sound."""
        faulthandler.enable()
        for seed in range(given.seed, given.seed + given.count):
            faulthandler.dump_traceback_later(self.seconds_per_seed, exit=True)
            print(f"\n{HEADING}{seed}")
            self.check(seed, **self._options_of(seed, given))

    def _supervise(self, seeds, given, environment):
        """Reports each seed that ends a worker, goes on after it, and returns how many did."""
        failures = 0
        while seeds:
            options = self._options_of(seeds[0], given) | {"target": ",".join(given.targets)}
            with self.launcher(options) as launcher:
                worker = subprocess.run(
                    [*launcher, sys.executable, "-u", *self._arguments(seeds, options), "--worker"],
                    env=environment,
                    cwd=REPOSITORY,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                    errors="replace",
                )
            if worker.returncode == 0:
                break
            before_any, *outputs = worker.stdout.split(f"\n{HEADING}")
            seed, *seeds = seeds[max(len(outputs) - 1, 0) :]
            details = outputs[-1].partition("\n")[2] if outputs else before_any
            command = self._repeat(seed, self._options_of(seed, given))
            command += " --sanitize" if given.sanitize else ""
            print(f"FAILED {command}\n{details}exit status {worker.returncode}\n", flush=True)
            failures += 1
        return failures


def _flag(name):
    return "--" + name.replace("_", "-")


def sample(quick=(), slow=()):
    """Returns a decorator that gives a test its `seeds`: each item of `quick` and `slow` in turn.

    An item is a seed or a range of them, as `RandomTester.run` takes it.
    """

    def case(seeds, *marks):
        name = str(seeds) if isinstance(seeds, int) else f"{seeds[0]}-{seeds[-1]}"
        return pytest.param(seeds, marks=marks, id=name)

    cases = [*map(case, quick), *(case(seeds, pytest.mark.slow) for seeds in slow)]
    return pytest.mark.parametrize("seeds", cases)


def batches(start, stop, length):
    """Returns the seeds from `start` up to `stop` as ranges of that length."""
    return [range(first, min(first + length, stop)) for first in range(start, stop, length)]
