"""Random programs of loops and parts, written once and run both in a sketch and in plain NumPy.

Arrays hold small whole numbers, so that every result is exact.
"""

import contextlib
import pickle
import random
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pytest

import sketch as sk
from sketch import loops, ops
from sketch.control import hoisting, memory, splitting
from sketch.cpu import blocking
from sketch.recording import compiled, read_options
from tests.seeds import Option, RandomTester

SHAPES = [(), (5,), (1, 5), (4, 5), (3, 4, 5)]
MODULUS = 97


@dataclass
class Program:
    """Each step adds one or more values, after the inputs. A form is a shape and a type."""

    forms: list
    inputs: int
    steps: list = field(default_factory=list)
    outputs: list = field(default_factory=list)


class Writer:
    def __init__(self, rng, forms, dtype, depth):
        self.rng, self.dtype, self.depth = rng, dtype, depth
        self.program = Program(list(forms), len(forms))

    def add(self, step, *forms):
        self.program.steps.append(step)
        self.program.forms += forms
        return len(self.program.forms) - 1

    def constant(self, shape, dtype):
        # Some starts are out of range, and have to be clamped.
        low, high = (-1, 6) if dtype == "int64" else (0, MODULUS)
        values = [self.rng.randrange(low, high) for _ in range(int(np.prod(shape)))]
        return self.add(("constant", np.array(values, dtype).reshape(shape)), (shape, dtype))

    def value(self, shape, dtype):
        found = [at for at, form in enumerate(self.program.forms) if form == (shape, dtype)]
        if not found or self.rng.random() < 0.08:
            return self.constant(shape, dtype)
        return found[-1] if self.rng.random() < 0.5 else self.rng.choice(found)

    def array(self, least_rank=0):
        forms = enumerate(self.program.forms)
        found = [at for at, (s, t) in forms if t == self.dtype and len(s) >= least_rank]
        at = self.rng.choice(found) if found else self.constant((4, 5), self.dtype)
        return at, self.program.forms[at][0]

    def starts(self, shape):
        return [
            ("value", self.value((), "int64")) if self.rng.random() < 0.5 else self.rng.randrange(n)
            for n in shape
        ]

    def write_step(self):
        rng, dtype = self.rng, self.dtype
        kinds = ["mix", "mix", "roll", "sum", "flip", "read", "write", "write", "count", "reshape"]
        kinds += ["check"] * (rng.random() < 0.4)
        kind = rng.choice(kinds + ["loop"] * (4, 2, 0)[self.depth])
        x, shape = self.array(least_rank=kind in ("roll", "flip", "read", "write"))
        if kind == "mix":
            other = self.value(rng.choice([shape, shape, (), shape[-1:]]), dtype)
            self.add((kind, x, other, rng.randrange(1, 9)), (shape, dtype))
        elif kind in ("roll", "flip", "check"):
            self.add((kind, x), (shape, dtype))
        elif kind == "sum":
            self.add((kind, x), ((), dtype))
        elif kind == "count":
            self.add((kind, self.value((), "int64")), ((), "int64"))
        elif kind == "reshape":
            new = shape[1:] if shape[:1] == (1,) else (1, *shape)
            self.add((kind, x, new), (new, dtype))
        elif kind == "loop":
            self.write_loop()
        else:
            part = tuple(rng.choice([1, n, n, rng.randint(1, n)]) for n in shape)
            if kind == "read":
                self.add((kind, x, self.starts(shape), part), (part, dtype))
                return
            if rng.random() < 0.4:
                self.add(("read", x, self.starts(shape), part), (part, dtype))
            self.add((kind, x, self.starts(shape), self.value(part, dtype)), (shape, dtype))

    def write_loop(self):
        rng, forms = self.rng, self.program.forms
        turns, operands, sources, given = rng.choice([1, 2, 3, 4, 5, 7]), [], [], []
        common = rng.choice(forms)
        for _ in range(rng.randint(1, 6)):
            form = rng.choice([common, common, rng.choice(forms), ((), "int64")])
            sources.append(rng.choice(["carried", "carried", "carried", "same", "rows"]))
            if sources[-1] == "rows":
                tables = [(s[1:], t) for s, t in forms if s[:1] == (turns,)]
                form = rng.choice([form, ((3,), "int64"), *tables])
            shape = (turns, *form[0]) if sources[-1] == "rows" else form[0]
            operands.append(self.value(shape, form[1]))
            given.append(form)
        body = Writer(rng, given, self.dtype, self.depth + 1)
        outputs = body.written(rng.randint(1, 6)).outputs
        for at, form in enumerate(given):
            if sources[at] == "carried":
                output = body.value(*form)
                outputs += [output] * (output not in outputs or rng.random() < 0.3)
                sources[at] = rng.choice([n for n, each in enumerate(outputs) if each == output])
        step = "loop", body.program, turns, operands, sources
        self.add(step, *(body.program.forms[at] for at in outputs))

    def written(self, steps):
        for _ in range(steps):
            self.write_step()
        count = len(self.program.forms)
        self.program.outputs += [count - 1, *self.rng.choices(range(count), k=2 - self.depth)]
        return self.program


def drawn(seed):
    """Returns a program and its arguments."""
    rng = random.Random(seed)
    dtype = rng.choice(["float64", "float32", "int32"])
    forms = [*((rng.choice(SHAPES), dtype) for _ in range(3)), ((), "int64")]
    writer = Writer(rng, forms, dtype, 0)
    writer.write_loop()
    writer.program.outputs += range(len(forms), len(writer.program.forms), rng.choice([1, 1, 2]))
    numbers = np.random.default_rng(seed)
    arrays = [
        np.asarray(numbers.integers(0, 5 if t == "int64" else MODULUS, s), t) for s, t in forms
    ]
    return writer.written(rng.randint(0, 4)), arrays


def evaluate(program, arguments, runner):
    values = list(arguments)
    for kind, *rest in program.steps:
        if kind == "constant":
            values.append(runner.constant(rest[0]))
            continue
        if kind == "loop":
            body, turns, operands, sources = rest
            values += runner.loop(body, turns, [values[at] for at in operands], sources)
            continue
        x = values[rest[0]]
        if kind in ("read", "write"):
            starts = [values[at[1]] if isinstance(at, tuple) else at for at in rest[1]]
            is_read = kind == "read"
            x = (
                runner.read(x, starts, rest[2])
                if is_read
                else runner.write(x, values[rest[2]], starts)
            )
        elif kind == "mix":
            x = (x * rest[2] + values[rest[1]]) % MODULUS
        elif kind == "check":
            x = runner.check(x, x != MODULUS - 1, "drawn: the greatest number")
        elif kind == "roll":
            x = np.concatenate([x[1:], x[:1]])
        elif kind == "flip":
            x = x[::-1]
        elif kind == "sum":
            x = x.sum(dtype=x.dtype) % MODULUS
        else:
            x = (x + 1) % 5 if kind == "count" else x.reshape(rest[1])
        values.append(x)
    return [values[at] for at in program.outputs]


class InNumPy:
    constant = staticmethod(np.array)

    def check(self, x, holds, message):
        if not holds.all():
            raise ValueError(message)
        return x

    def box(self, x, starts, shape):
        corner = [
            min(max(int(at), 0), n - m) for at, n, m in zip(starts, x.shape, shape, strict=True)
        ]
        return tuple(slice(at, at + m) for at, m in zip(corner, shape, strict=True))

    def read(self, x, starts, shape):
        return x[self.box(x, starts, shape)]

    def write(self, x, part, starts):
        x = x.copy()
        x[self.box(x, starts, part.shape)] = part
        return x

    def loop(self, body, turns, operands, sources):
        results = None
        for turn in range(turns):
            arguments = [
                x[turn] if source == "rows" else results[source] if turn and source != "same" else x
                for x, source in zip(operands, sources, strict=True)
            ]
            results = evaluate(body, arguments, self)
        return results


class InSketch:
    read, write = staticmethod(loops.read_part), staticmethod(loops.write_part)
    check = staticmethod(ops.check)

    def __init__(self, program):
        self.sketch = sk.WorkloadSketch()
        self.constant = self.sketch.constant
        inputs = [self.sketch.input(*form) for form in program.forms[: program.inputs]]
        for output in evaluate(program, inputs, self):
            self.sketch.output(output)

    def loop(self, body, turns, operands, sources):
        return loops.repeat(self.sketch, InSketch(body).sketch, turns, operands, sources)


def judge_of(program, arrays):
    """Returns a function that raises unless `run(*arrays)` does what the program does in NumPy."""
    before = [x.copy() for x in arrays]
    try:
        expected = evaluate(program, before, InNumPy())
    except ValueError:
        expected = None

    def judge(run):
        if expected is None:
            with pytest.raises(ValueError, match="the greatest number"):
                run(*arrays)
            return
        for result, wanted in zip([*run(*arrays), *arrays], [*expected, *before], strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
            assert (result == wanted).all(), f"{result}, not {wanted}"

    return judge


@contextlib.contextmanager
def rearranging(is_large):
    """Treats small loops as large ones are treated, if `is_large`."""
    with pytest.MonkeyPatch.context() as patch:
        if is_large:
            patch.setattr(splitting, "COMPILING", 1)
            patch.setattr(hoisting, "_LEAST_SAVING", 1)
            patch.setattr(memory, "_LEAST_ROTATED_OUTPUT_BYTES", 0)
        yield


def check(seed, target=None, fused=False, large=False, inlined=False, dynamic=False):
    program, arrays = drawn(seed)
    print(program)
    sketch = InSketch(program).sketch
    sketch = pickle.loads(pickle.dumps(sketch)) if seed % 2 else sketch
    three = mock.patch.object(blocking, "turns_to_inline", lambda loop, runs, **_: 3)
    with rearranging(large), three if inlined else contextlib.nullcontext():
        options = read_options(None, fused or seed % 5 > 0, False, target)
        judge_of(program, arrays)(compiled(sketch, options, dynamic))


LARGE = Option("rearrange these small loops as large ones would be")
OPTIONS = {
    "fused": Option("fuse every program, and not just four in five"),
    "large": LARGE,
    "inlined": Option("make one body of three turns"),
    "dynamic": Option("take the sizes at run time"),
}
tester = RandomTester("tests.loops.drawing", check, 500, OPTIONS)


if __name__ == "__main__":
    tester.main(__doc__)
