"""Random functions must do under `jit` just what they do in plain Python. Run many with

    python -m tests.jit.programs --count 2000

About a fifth have only views, assignments and changing outside state. The others also branch on
their data, catch errors, call code that cannot be recorded, and have effects. Each is called five
times on different data, and its results, errors and effects are compared exactly.
"""

from tests.jit.programs.checking import MODE, check
from tests.seeds import RandomTester

tester = RandomTester("tests.jit.programs", check, 2000, {"mode": MODE})
