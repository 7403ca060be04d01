"""Interprets a random program of loops and parts after each pass of `control`, with no compiler."""

from sketch.control.routines import is_straight, routine_of
from sketch.control.unrolling import unrolled
from sketch.errors import ValidationError
from sketch.ir.graph import Graph
from sketch.ir.verify import verify
from sketch.recording import graph_of
from tests.interpreter import evaluate
from tests.loops import drawing
from tests.passes.memory import run_routine
from tests.passes.planning import blaming
from tests.seeds import Option, RandomTester


def check(seed, large=False, inlined=1):
    program, arrays = drawing.drawn(seed)
    print(program)
    recorded = graph_of(drawing.InSketch(program).sketch)

    compare, judged = drawing.judge_of(program, arrays), []

    def judge(value):
        if isinstance(value, Graph):
            verify(value.roots)
            compare(lambda *given: evaluate(value, given))
        else:
            compare(lambda *given: run_routine(value.instructions, recorded, given))

    def log(name, value):
        # Many passes find nothing to do.
        if not any(value is each for each in judged):
            judged.append(value)
            with blaming(name):
                judge(value)

    log("recording", recorded)
    with drawing.rearranging(large):
        routine_of(recorded, lambda loop, runs: inlined, log)
    with blaming("unrolling"):
        if straight := written_out(recorded):
            assert is_straight(straight)
            judge(straight)


def written_out(whole):
    """Returns the graph with no loop, or None if the place of a part depends on the data."""
    try:
        return unrolled(whole, 10_000)
    except ValidationError as error:
        assert "only a call knows" in str(error)
        return None


OPTIONS = {"large": drawing.LARGE, "inlined": Option("how many turns to make one body of")}
tester = RandomTester("tests.passes.loops", check, 2000, OPTIONS)


if __name__ == "__main__":
    tester.main(__doc__)
