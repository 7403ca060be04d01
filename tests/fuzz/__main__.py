"""Checks random graphs: fused against unfused against NumPy, between guard pages."""

import contextlib
import os
import tempfile
from pathlib import Path

from tests.fuzz.check import check_graph
from tests.fuzz.generate import FAMILIES, random_graph
from tests.seeds import Option, RandomTester

OCLGRIND = {"usual": [], "tight": ["--max-wgsize", "64", "--local-mem-size", "16384"]}


def check(seed, target=None, script=None, tune=False, fixed_sizes=False, oclgrind=None):
    target = "opencl" if oclgrind else target
    graph = random_graph(seed, script, bool(oclgrind), target)
    check_graph(graph, target, tune, dynamic=not fixed_sizes)
    if oclgrind:
        complaints = Path(os.environ["OCLGRIND_LOG"]).read_text()
        assert not complaints, complaints[:4000]


@contextlib.contextmanager
def under_oclgrind(options):
    with tempfile.NamedTemporaryFile() as log:
        device = options["oclgrind"]
        yield ["oclgrind", "--data-races", "--log", log.name, *OCLGRIND[device]] if device else []


OPTIONS = {
    "script": Option(f"the ops of every graph, in letters of {''.join(FAMILIES)}"),
    "tune": Option("check that tuning changes no bit"),
    "fixed_sizes": Option("leave out the kernels that take their sizes at run time"),
    "oclgrind": Option(
        "small graphs under its checks of races and bounds, on its own or a tight device",
        list(OCLGRIND),
    ),
}
tester = RandomTester("tests.fuzz", check, 200, OPTIONS, targets="all", launcher=under_oclgrind)


if __name__ == "__main__":
    tester.main(__doc__)
