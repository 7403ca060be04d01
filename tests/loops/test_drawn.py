"""Random loops, nests, rotations, tables and parts give what plain NumPy does."""

from tests.loops.drawing import tester
from tests.seeds import sample


@sample(range(12))
def test_compiled_programs_are_right(seeds):
    tester.run(seeds, large=seeds % 3 == 0, inlined=seeds % 4 == 0)


@sample(range(12, 16))
def test_sizes_at_run_time_give_the_same(seeds):
    tester.run(seeds, dynamic=True, fused=True)
