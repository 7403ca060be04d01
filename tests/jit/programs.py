"""Random NumPy functions with aliases, views, assignments and changing outside state.

Each statement is tried on arrays as it is written, and kept only if NumPy takes it. Run many with

    python -m tests.jit.programs --count 2000
"""

import argparse
import copy
import random
import sys
import textwrap
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np

import sketch as sk

TYPES = ["int32", "int64", "float32", "float64"]
# Products of these still fit int32, so no cast is out of range.
LARGEST = 5000

WORLD = """
import collections, dataclasses, functools, random, types
import numpy as np

gain, name = 2, "red"
levels, table = [1, 2, 3], {"a": 1, "b": {"c": [2]}}
queue, settings = collections.deque([1]), collections.UserDict(k=2)
weights, raw = np.array([1, 2, 3]), bytearray([1])
config = types.SimpleNamespace(red=1, blue=2)
rng, dice, cache, log, count = np.random.default_rng(0), random.Random(0), {}, [], 0

@dataclasses.dataclass
class Layer:
    scale: int = 2
    shift = 1
    @property
    def total(self): return self.scale + self.shift
    def __call__(self): return self.scale

class Slots:
    __slots__ = ("value",)

layer, layers, slots = Layer(), [Layer(1), Layer(3)], Slots()
slots.value = 1

def helper(k=1, *, extra=0): return k + extra + gain
def read(owner): return owner.scale
def cell():
    value = 1
    def change(new):
        nonlocal value
        value = new
    return (lambda: value), change
inner, change_inner = cell()
bound = functools.partial(helper, extra=1)

def tick():
    global count
    count += 1
    return count % 3
def lazy():
    if "k" not in cache:
        cache["k"] = gain
    return cache["k"]
"""

# A way to read a number, and the ways to change it.
STATE = {
    "gain": ["gain = {}"],
    "levels[1]": ["levels[1] = {}", "levels = [0, {}]", "levels.insert(0, {})"],
    "sum(levels)": ["levels.append({})", "levels[0] = {}"],
    "table['b']['c'][0]": ["table['b']['c'][0] = {}", "table['b'] = dict(c=[{}])"],
    "table.get('z', 1)": ["table['z'] = {}"],
    "queue[-1]": ["queue.append({})"],
    "settings['k']": ["settings['k'] = {}"],
    "weights[1]": ["weights[1] = {}", "weights[:] = {}", "weights = np.array([0, {}])"],
    "raw[-1]": ["raw.append({})", "raw[-1] = {}"],
    "config.red": ["config.red = {}", "vars(config)['red'] = {}"],
    "getattr(config, name)": ["config.red = config.blue = {}", "name = 'blue'"],
    "sum(vars(config).values())": ["config.green = {}"],
    "layer.total": ["layer.scale = {}", "Layer.shift = {}", "layer.shift = {}"],
    "layer()": ["layer.scale = {}", "Layer.__call__ = lambda self: {}"],
    "read(layer)": ["layer.scale = {}", "layer = Layer({})", "read = lambda owner: {}"],
    "max(each.total for each in layers)": ["layers[1].shift = {}", "layers.append(Layer({}))"],
    "slots.value": ["slots.value = {}"],
    "helper()": ["helper.__defaults__ = ({},)", "helper.__kwdefaults__['extra'] = {}", "gain = {}"],
    "bound()": ["bound.keywords['extra'] = {}", "gain = {}"],
    "inner()": ["change_inner({})"],
    "int(rng.integers(4))": ["rng = np.random.default_rng({})"],
    "dice.randrange(4)": ["dice.seed({})"],
    "tick()": ["count = {}"],
    "lazy()": ["cache['k'] = {}", "cache.clear(); gain = {}"],
    "(log.append(1) or 2)": ["log.clear()"],
    "options['n']": ["options['n'] = {}"],
    "options.update(n=options['n'] % 3 + 1) or options['n']": ["options['n'] = {}"],
}


@dataclass
class Program:
    source: str
    arrays: list
    # What is run before each call.
    changes: list
    inplace: bool


def new_world():
    world = {"__name__": __name__, "options": {"n": 1}}
    exec(WORLD, world)
    return world


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.inplace = self.random.random() < 0.3
        shape = [self.random.randint(1, 6) for _ in range(self.random.randint(1, 3))]
        numbers = np.random.default_rng(seed)
        self.arrays = [
            numbers.integers(-5, 6, shape).astype(self.random.choice(TYPES), order)
            for order in self.random.choices("CF" if self.inplace else "C", k=2)
        ]
        self.lines, self.reads = [], []
        self.values = self.run([])

    def run(self, lines):
        world = new_world() if self.reads else {"np": np}
        world |= {f"v{n}": array.copy("K") for n, array in enumerate(self.arrays)}
        exec("\n".join(lines), world)
        return {
            name: value for name, value in world.items() if name[0] == "v" and name[1:].isdigit()
        }

    def program(self):
        wanted = self.random.randint(4, 12)
        while len(self.lines) < wanted:
            try:
                lines = [*self.lines, self.statement()]
                with warnings.catch_warnings():
                    warnings.simplefilter("error")
                    values = self.run(lines)
            except (ValueError, TypeError, IndexError, Warning):
                continue
            if all(
                value.size < 500 and (abs(value * 1.0) < LARGEST).all() for value in values.values()
            ):
                self.lines, self.values = lines, values
        names = self.random.sample(list(self.values), min(len(self.values), 4))
        body = textwrap.indent("\n".join([*self.lines, f"return {', '.join(names)},"]), "    ")
        reads = [read for read in self.reads if read in body]
        changes = [""] + [
            self.random.choice(STATE[self.random.choice(reads)]).format(self.random.randint(0, 4))
            if reads and self.random.random() < 0.7
            else ""
            for _ in range(4)
        ]
        return Program(f"def f(v0, v1, options):\n{body}", self.arrays, changes, self.inplace)

    def pick(self, *choices):
        """One of `choices`, called if it can be."""
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def name(self):
        return self.random.choice(list(self.values))

    def number(self):
        if self.random.random() < 0.6:
            return self.pick("1", "2", "-3", "0.5")
        self.reads.append(self.pick(*STATE))
        return f"({self.reads[-1]})"

    def item(self, length):
        def bound():
            return self.pick("", self.random.randint(-length, length))

        return self.pick(
            ":",
            lambda: f"{bound()}:{bound()}",
            lambda: f"{bound()}:{bound()}:{self.pick(-2, -1, 2, 3)}",
            lambda: str(self.random.randrange(-length, length)),
        )

    def key(self, name, lists=True):
        shape = self.values[name].shape
        items = [self.item(length) for length in shape]
        if shape and lists and self.random.random() < 0.2:
            axis = self.random.randrange(len(shape))
            items[axis] = str(self.random.choices(range(shape[axis]), k=self.random.randint(1, 3)))
        cut = self.random.randint(0, len(items))
        items = self.pick(items, items, items[:cut], ["...", *items[cut:]])
        if self.random.random() < 0.15:
            items.insert(self.random.randint(0, len(items)), "None")
        return ", ".join(items) or "..."

    def view(self):
        name = self.name()
        rank = self.values[name].ndim
        axis = self.random.randrange(max(rank, 1))
        return self.pick(
            name,
            f"{name}.T",
            lambda: f"{name}[{self.key(name)}]",
            lambda: f"{name}[{self.key(name, lists=False)}]",
            f"{name}.transpose({self.random.sample(range(rank), rank)})",
            f"{name}.reshape({self.pick('-1', '2, -1', '-1, 3')}, order='{self.pick(*'CCF')}')",
            f"{name}.{self.pick('ravel', 'ravel', 'flatten', 'squeeze', 'copy')}()",
            f"np.{self.pick('flip', 'expand_dims')}({name}, {axis})",
            f"np.split({name}, [1], {axis})[1]",
            f"{name}.astype('{self.pick(*TYPES)}', copy={self.pick(True, False)})",
        )

    def operand(self):
        return self.pick(self.number, self.number, self.name, self.view)

    def new_array(self):
        a = self.pick(self.name, self.view)
        return self.pick(
            lambda: f"{a} {self.pick(*'+-*')} {self.operand()}",
            lambda: f"np.maximum({a}, {self.operand()})",
            lambda: f"np.where({a} > 0, {self.operand()}, {a})",
            f"{a}.max({self.pick('', '0', '-1, keepdims=True')})",
            f"np.{self.pick('zeros_like', 'ones_like', 'copy', 'negative')}({a})",
            lambda: f"np.concatenate([{a}, {self.name()}], {self.pick(0, -1)})",
            f"np.pad({a}, 1)",
        )

    def masked(self):
        # NumPy also takes masks that fit only because they are empty, or select one element.
        names = [name for name, value in self.values.items() if value.size and value.ndim]
        name, other = self.pick(*names), self.pick(*names)
        twin = self.pick(*[n for n in names if self.values[n].shape == self.values[name].shape])
        test = f"{self.pick('<', '>=')} {self.number()}"
        key = self.pick(
            f"{other} {test}",
            f"{other} {test}",
            f"{other}[..., 0] {test}",
            f"{other}[..., 0] {test}, 0",
            f":, {other}[0] {test}",
            f"0, ..., {other}[0, 0] {test}",
        )
        # A mask that is spelled twice must be the same both times.
        is_steady = not any(read in key for read in STATE)
        value = self.pick(self.number, f"-{twin}[{key}] * 2" if is_steady else "1")
        return f"{name}[{key}] {self.pick('=', '=', '+=', '*=')} {value}"

    def statement(self):
        new, name = f"v{len(self.values)}", self.name()
        operator = self.pick("+=", "-=", "*=")
        return self.pick(
            lambda: f"{new} = {self.view()}",
            lambda: f"{new} = {self.view()}",
            lambda: f"{new} = {self.new_array()}",
            lambda: f"{new} = {self.new_array()}",
            lambda: f"{name} {operator} {self.operand()}",
            lambda: f"{name}[{self.key(name)}] {self.pick('=', operator)} {self.operand()}",
            lambda: f"{self.view()}[{self.pick('...', 0, '1:')}] = {self.operand()}",
            lambda: f"np.subtract({self.name()}, {self.operand()}, out={self.view()})",
            lambda: f"np.add({name}, 1, out={self.view()}, where={self.name()} > 0)",
            lambda: f"np.clip({name}, -2, {self.number()}, out={self.pick(name, self.view)})",
            self.masked,
        )


def check(seed):
    """Calls the function plainly in one world and compiled in another, as both change."""
    program = Writer(seed).program()
    plain, compiled = new_world(), new_world()
    for world in (plain, compiled):
        exec(program.source, world)
    compiled["f"] = sk.jit(compiled["f"], inplace=program.inplace, threads=1)
    for change in program.changes:
        results = []
        for world in (plain, compiled):
            exec(change, world)
            arrays = copy.deepcopy(program.arrays)
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.filterwarnings("ignore", ".*changes its argument")
                results.append([*world["f"](*arrays, world["options"])])
            results[-1] += arrays if program.inplace or world is compiled else program.arrays
        for wanted, got in zip(*results, strict=True):
            message = f"seed {seed}, {program.changes}\n{program.source}"
            np.testing.assert_array_equal(got, np.asarray(wanted), message, strict=True)


def failure(seed):
    try:
        check(seed)
    except Exception:
        return f"seed {seed}\n{Writer(seed).program().source}\n{traceback.format_exc(limit=-3)}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=None)
    options = parser.parse_args()
    failures = 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for report in filter(
            None, pool.map(failure, range(options.seed, options.seed + options.count))
        ):
            failures += 1
            print(report, flush=True)
    print(f"{options.count - failures} of {options.count} functions agree with plain Python")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
