"""The random testers' driver reports each kind of failure, with a command that repeats it."""

import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import time

import pytest

from tests.scripts import REPOSITORY
from tests.seeds import Option, RandomTester


def check(seed, target=None, fault="none", loud=False):
    print(f"program {seed} on {target}", end="!" if loud else ".")
    if seed % 3 == 1 and fault == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    if seed % 3 == 1 and fault == "hang":
        time.sleep(60)
    assert seed % 3 != 1 or fault == "none"


OPTIONS = {"fault": Option("", ["none", "wrong", "crash", "hang"]), "loud": Option("")}
tester = RandomTester("tests.test_seeds", check, 5, OPTIONS, seconds_per_seed=10)


def command(text):
    words = [sys.executable, *shlex.split(text)[1:]]
    return subprocess.run(words, cwd=REPOSITORY, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["wrong", "crash", "hang"])
def test_a_failure_is_reported_and_the_other_seeds_still_run(fault):
    run = command(f"python -m tests.test_seeds --jobs 1 --targets default,avx2 --fault {fault}")
    assert run.returncode == 1 and "5 seeds: 2 failed" in run.stdout
    assert re.findall(r"FAILED python -m tests.test_seeds (.*)\n(program.*?)\.", run.stdout) == [
        (f"--seed 1 --count 1 --targets avx2 --fault={fault}", "program 1 on avx2"),
        (f"--seed 4 --count 1 --targets default --fault={fault}", "program 4 on None"),
    ]


def test_the_command_that_pytest_gives_repeats_the_failure():
    with pytest.raises(AssertionError) as caught:
        tester.run(range(2, 9), target="generic", fault="wrong", loud=True)
    run = command(caught.value.__notes__[-1].partition("To repeat it: ")[2])
    assert "program 4 on generic!" in run.stdout and "1 seeds: 1 failed" in run.stdout


if __name__ == "__main__":
    tester.main(__doc__)
