"""The globals that a random function lives among, and the ways in which they change."""

import functools
import linecache
import os
import sysconfig
import types

import numpy as np

WORLD = """
import collections, contextlib, dataclasses, functools, io, operator, random, types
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

buffer, held = np.ones(SHAPE), np.ones(SHAPE, "int32")
state = types.SimpleNamespace(kept=np.ones(SHAPE, "float32"), total=0)
stream, tickets, keeper = io.StringIO(), iter(range(10**6)), foreign.Keeper()

def add_into(target, value): target += value
def clear_edge(target, *, to=0):
    np.asarray(target)[..., -1] = to
    return target
def differences(x):
    out = np.zeros(x.shape, x.dtype)
    out[1:] = x[1:] - x[:-1]
    return out
def bumped_rows(x):
    for row in x:
        x[0] += 1
        yield row
def countdown(x):
    while True:
        x -= yield x.sum()

class Tally:
    def __init__(self, array): self.array = array
    def add(self, value):
        self.array += value
        return self
    def __setitem__(self, key, value): self.array[key] = value
    @staticmethod
    def negate(array): np.negative(array, out=array)

@contextlib.contextmanager
def raised_by(array, amount):
    array += amount
    try:
        yield array
    finally:
        array -= amount
        log.append("lowered")
"""

# This stands for an installed library that comes without its source.
FOREIGN = """
import numpy as np

def as_array(x): return np.asarray(x)
def tail(x): return np.asarray(x)[..., 1:]
def add_into(target, value): np.asarray(target)[...] += value
def call_between_writes(callback, x):
    x = np.asarray(x)
    x += 1
    result = callback(x)
    x -= 2
    return result

class Keeper:
    def __init__(self): self.array = np.zeros(2)
    def keep(self, x): self.array = np.asarray(x)
    def add(self, value): self.array += value
    def total(self): return self.array.sum().item()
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

# An array that outlives a call, and the ways to change it before the next.
STORED = {
    "buffer": ["buffer[...] = {}", "buffer = buffer - {}"],
    "held": ["held += {}", "held = np.full(SHAPE, {})"],
    "state.kept": ["state.kept -= {}", "state.kept[..., 0] = {}"],
    "keeper": ["keeper.add({})"],
}


def with_source(source, filename):
    """Compiles `source` so that `inspect` finds its lines, as it would those of a file."""
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    return compile(source, filename, "exec")


@functools.cache
def world_code():
    return with_source(WORLD, "random_world.py")


@functools.cache
def foreign_library():
    library = types.ModuleType("foreign")
    library.__file__ = os.path.join(sysconfig.get_path("purelib"), "foreign.py")
    exec(compile(FOREIGN, library.__file__, "exec"), vars(library))
    return library


def new_world(shape):
    """Returns fresh globals, whose arrays have the shape of the function's arguments."""
    world = {"__name__": __name__, "SHAPE": shape, "foreign": foreign_library()}
    exec(world_code(), world)
    world["options"] = {"n": 1}
    return world


def stored_arrays(world):
    """Returns the arrays that a function may leave in its globals for later calls to use."""
    stored = [world["buffer"], world["held"], world["keeper"].array, *vars(world["state"]).values()]
    return [value for value in stored if isinstance(value, np.ndarray | np.generic)]
