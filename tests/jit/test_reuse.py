"""A trace is reused only on proof. Without it, the compiled code still is."""

import collections
import copy
import dataclasses
import enum
import functools
import logging
import os
import pickle
import re
import signal
import sys
import threading
import types
import warnings

import numpy as np
import pytest

import sketch as sk
from tests.jit.support import X, assert_same, counting

PRELUDE = """
import abc, argparse, array, collections, contextlib, copy, dataclasses, enum, fractions, functools
import itertools, logging, math, operator, os, pathlib, random, sys, threading, time, types, weakref
import numpy as np
import sketch as sk

class Box:
    gain = 2
    def __init__(self, **values): vars(self).update(values)
box = Box(gain=2)
"""

# What is set up, the number that the function reads, and a change that turns it from 2 to 3.
PROVEN = [
    ("def g(k=2): return k", "g()", "g.__defaults__ = (3,)"),
    ("def g(*, k=2): return k", "g()", "g.__kwdefaults__['k'] = 3"),
    ("def g(): return 2", "g()", "g.__code__ = (lambda: 3).__code__"),
    ("def g(): return g.k\ng.k = 2", "g()", "g.k = 3"),
    ("", "abs(-2)", "abs = lambda k: 3"),
    ("m = types.SimpleNamespace(sqrt=lambda k: 3)", "math.sqrt(4)", "math = m"),
    ("m = types.ModuleType('m'); m.k = 2", "m.k", "m.k = 3"),
    ("d = {'a': 2, 'b': 3}", "next(iter(d.values()))", "d['a'] = d.pop('a')"),
    ("d = collections.OrderedDict(a=2, b=3)", "[*d.values()][0]", "d.move_to_end('a')"),
    ("d = collections.UserDict(k=2)", "d['k']", "d.update(k=3)"),
    ("d = collections.ChainMap({}, {'k': 2})", "d['k']", "d.maps[0]['k'] = 3"),
    ("d = collections.defaultdict(int, k=2)", "d['k']", "d['k'] = 3"),
    ("s = {1, 2}", "max(s)", "s.add(3)"),
    ("t = ([2],)", "t[0][0]", "t[0][0] = 3"),
    ("P = collections.namedtuple('P', 'k'); p = P([2])", "p.k[0]", "p.k[0] = 3"),
    ("b = bytearray([2])", "b[-1]", "b.append(3)"),
    ("a = array.array('d', [2])", "a[-1]", "a.append(3)"),
    ("a = np.array([(2, 1)], 'i4, f4')", "int(a['f0'][0])", "a['f0'] = 3"),
    ("a = np.zeros((2, 3))", "len(a)", "a.shape = (3, 2)"),
    ("a = np.full((4, 4), 2).T[::2]", "int(a.max())", "a[1, 1] = 3"),
    ("a = np.array(['ab'])", "len(str(a[0]).strip('_')) + ('x' in a[0])", "a[0] = 'ax'"),
    ("a = np.full(9999, 2); a.flags.writeable = False", "int(a[0])", "a.setflags(True); a[0] = 3"),
    ("b = bytearray([2] * 9999); a = np.frombuffer(memoryview(b).toreadonly(), 'u1')", "int(a[0])",
     "b[0] = 3"),
    ("box = Box()", "box.gain", "box.gain = 3"),
    ("box = Box()", "box.gain", "Box.gain = 3"),
    ("boxes = [Box()]", "sum(b.gain for b in boxes)", "boxes[0].gain = 3"),
    ("class C(Box): gain = 3\nboxes = [Box()]", "[*boxes][0].gain", "boxes[0].__class__ = C"),
    ("class C(Box): pass\nboxes = [C()]", "[*boxes][0].gain", "C.gain = 3"),
    ("class C:\n def __float__(self): return float(box.gain)\nc = C()", "float(c)", "box.gain = 3"),
    ("class C:\n def __getattr__(self, n): return box.gain\nc = C()", "c.any", "box.gain = 3"),
    ("class C:\n def __init__(self): self.k = box.gain", "C().k", "box.gain = 3"),
    ("class C:\n def __init__(self): self.k = box.gain\nc = C()", "type(c)().k", "box.gain = 3"),
    ("class C:\n @classmethod\n def k(cls): return cls.v\n v = 2\nc = C()", "c.k()", "C.v = 3"),
    ("class B(abc.ABC):\n def k(self): return self.v\nclass C(B):\n def k(self): return super().k()"
     "\nc = C(); c.v = 2", "c.k()", "c.v = 3"),
    ("class C:\n @functools.cached_property\n def k(self): return 2\nc = C(); c.k", "c.k",
     "c.k = 3"),
    ("class C:\n def k(self): return 2\nc = C()", "c.k()", "c.k = lambda: 3"),
    ("class C:\n def k(self):\n  try: return self.v\n  except AttributeError: return 2\nc = C()",
     "c.k()", "c.v = 3"),
    ("@dataclasses.dataclass\nclass C: k: int\nc = C(1)", "2 + (c == C(2))", "c.k = 2"),
    ("@dataclasses.dataclass\nclass C: k: int; rng: object\nc = C(2, random.Random())", "c.k",
     "c.k = 3"),
    ("a, b = types.SimpleNamespace(k=1), types.SimpleNamespace(k=2)", "2 + (a == b)", "a.k = 2"),
    ("n = argparse.Namespace(k=2)", "n.k", "n.k = 3"),
    ("E = enum.Enum('E', 'A B C'); e = E.B", "e.value + (e is E.A)", "e = E.C"),
    ("q = fractions.Fraction(2)", "float(q)", "q = fractions.Fraction(3)"),
    ("p = functools.partial(lambda k: k, k=2)", "p()", "p.keywords['k'] = 3"),
    ("d = {'k': 2}; get = d.get", "get('k')", "d['k'] = 3"),
    ("@contextlib.contextmanager\ndef c(): yield box.gain\ndef g():\n with c() as k: return k",
     "g()", "box.gain = 3"),
    ("xp = [np]", "xp[0].sqrt(box.gain ** 2)", "box.gain = 3"),
    ("log = logging.getLogger('quiet')", "box.gain or log.debug('traced')", "box.gain = 3"),
    ("w = {'box': box}; exec('class C:\\n def k(self): return box.gain', w); c = [w['C']()]",
     "[*c][0].k()", "box.gain = 3"),
    ("C = dataclasses.make_dataclass('C', [], namespace={'k': 2})", "C().k", "C.k = 3"),
    ("g = sk.jit(abs); g.k = 2", "g.k", "g.k = 3"),
    ("E = enum.Enum('E', 'A'); E.A.k = 2", "E.A.k", "E.A.k = 3"),
    ("@dataclasses.dataclass\nclass C: k: int; spare: object\ndef g(c): return c.k\n"
     "c = C(2, [pathlib.Path(), np.random.default_rng(), logging.getLogger('quiet')])", "g(c)",
     "c.k = 3"),
    ("a = np.zeros((2, 10**7))", "a.shape[0]", "a = np.zeros(3)"),
    ("big = dict.fromkeys(range(10**5), 2)", "big[7]", "big[7] = 3"),
    ("big = [2] * 10**5", "big[-1]", "big.append(3)"),
]  # fmt: skip

# The same, with what explain() must name.
DOUBTED = [
    ("q = collections.deque([2])", "q[0]", "q[0] = 3", "`q`.*deque"),
    ("name = 'gain'", "getattr(box, name)", "box.gain = 3", "`box`.*getattr"),
    ("", "vars(box)['gain']", "box.gain = 3", "`box`.*vars"),
    ("", "box.__dict__['ga' + 'in']", "box.gain = 3", "`box`"),
    ("get = operator.attrgetter('gain')", "get(box)", "box.gain = 3", "`get`"),
    ("", "2 + hasattr(box, 'extra')", "box.extra = 1", "`box`.*hasattr"),
    ("@dataclasses.dataclass\nclass C: k: int\nc = C(2)", "dataclasses.astuple(c)[0]",
     "c.k = 3", "`c`"),
    ("def g(b):\n match b:\n  case object(gain=k): return k", "g(box)", "box.gain = 3", "pattern"),
    ("", "'{0.gain}'.format(box)", "box.gain = 3", "`box`.*format"),
    ("big = [np.full(10**6, 2.0) for _ in range(30)]; k = 5", "big[k][0]", "big[5][0] = 3",
     "`big`"),
    ("k = 2", "globals()['k']", "k = 3", "`globals`"),
    ("k = 2", "eval('k')", "k = 3", "`eval`"),
    ("r = weakref.ref(box)", "r().gain", "box.gain = 3", "`r`"),
    ("t = threading.local(); t.k = 2", "t.k", "t.k = 3", "`t`"),
    ("m = types.MappingProxyType(vars(box))", "m['gain']", "box.gain = 3", "`m`"),
    ("a = np.array([[2], None], object)", "a[0][0]", "a[0][0] = 3", "`a`"),
    ("u = np.frompyfunc(lambda k: box.gain, 1, 1)", "u(0)", "box.gain = 3", "`u`"),
    ("g = functools.cache(lambda: box.gain)", "g()", "box.gain = 3; g.cache_clear()", "`g`"),
    ("os.environ['GAIN'] = '2'", "int(os.environ['GAIN'])", "os.environ['GAIN'] = '3'",
     "`os.environ"),
    ("path.write_text('2'); p = str(path)", "int(np.loadtxt(p))", "path.write_text('3')",
     "loadtxt"),
    ("path.write_text('2')", "int(path.read_text())", "path.write_text('3')", "`path`"),
    ("big = [2] * 10**4; k = 5", "big[k]", "big[5] = 3", "`big`"),
    ("big = dict.fromkeys(range(10**6), 2)", "big.get(5)", "big[5] = 3", "`big` is too large"),
]  # fmt: skip


def defined(setup, number, **values):
    """A function that scales by `number`, its globals, and a list that grows with each trace."""
    world = {"__name__": __name__, **values}
    exec(f"{PRELUDE}\n{setup}\ndef f(x):\n return x * int({number})", world)
    f, traces = counting(world["f"])
    return f, world, traces


@pytest.mark.parametrize(("setup", "number", "change"), PROVEN)
def test_state_that_compares_soundly_is_followed_on_the_quick_path(setup, number, change):
    f, world, traces = defined(setup, number)
    assert_same([f(X), f(X)], [X * 2] * 2)
    exec(change, world)
    assert_same([f(X), f(X)], [X * 3] * 2)
    assert len(traces) == 2, f.explain(X)


@pytest.mark.parametrize(("setup", "number", "change", "named"), DOUBTED)
def test_other_state_traces_again(setup, number, change, named, tmp_path, monkeypatch, compiles):
    monkeypatch.setenv("GAIN", "")
    f, world, _ = defined(setup, number, path=tmp_path / "gain.txt")
    assert_same([f(X), f(X)], [X * 2] * 2)
    assert len(compiles) == 1
    exec(change, world)
    assert_same(f(X), X * 3)
    first_line = f.workload(X).explain().splitlines()[0]
    assert first_line.startswith("traced again at every call")
    assert re.search(named, first_line), first_line


@pytest.mark.parametrize(
    ("setup", "number"),
    [
        ("rng = np.random.default_rng(0)", "rng.integers(10**6)"),
        ("", "np.random.randint(10**6)"),
        ("from numpy.random import randint", "randint(10**6)"),
        ("def g():\n import random\n return random.randrange(10**6)", "g()"),
        ("xp = [np]", "xp[0].random.randint(10**6)"),
        ("", "time.perf_counter_ns() % 10**6"),
        ("ticks = itertools.count()", "next(ticks)"),
        ("ticks = (k for k in range(99))", "next(ticks)"),
        ("n = 0\ndef g():\n global n\n n += 1\n return n", "g()"),
        ("def g():\n box.gain += 1\n return box.gain", "g()"),
        ("seen = []", "seen.append(1) or len(seen)"),
        ("seen = [0, 0]\ndef g():\n seen.append(seen[-1] + 1)\n return seen[-2]", "g()"),
        ("a = np.zeros(1)", "np.add(a, 1, out=a)[0]"),
    ],
)
def test_a_number_that_keeps_changing_costs_one_more_compile(setup, number, compiles):
    f, _, _ = defined(setup, number)
    assert len({f(X)[0] for _ in range(12)}) > 9
    assert len(compiles) == 2


def test_state_that_is_set_back_is_changed_again():
    f, world, _ = defined("def g():\n box.gain += 1\n return box.gain", "g()")
    for _ in range(3):
        world["box"].gain = 2
        assert [f(X)[0], f(X)[0]] == [3, 4]


def test_a_list_that_is_appended_to_and_read_from_its_end_is_followed():
    f, _, _ = defined("seen = [2, 2]", "seen.append(3) or seen[-2]")
    assert [f(X)[0] for _ in range(3)] == [2, 3, 3]


def test_an_object_that_is_the_key_of_an_argument_is_followed():
    f, key = sk.jit(lambda parts: sum(k.gain * x for k, x in parts.items())), Model()
    for key.gain in (2.0, 3.0):
        assert f({key: X})[0] == key.gain


def test_the_class_of_a_named_tuple_is_followed():
    class Parts(collections.namedtuple("Parts", "x")):
        def scaled(self):
            return self.x * gain

    f = sk.jit(lambda parts: parts.scaled())
    for gain in (2, 3):
        assert f(Parts(X))[0] == gain


def test_a_tensor_left_in_outside_state_is_an_array():
    state = {}

    def f(x):
        if "ones" not in state:
            state["ones"] = np.ones_like(x)
        return x + state["ones"]

    compiled, traces = counting(f)
    assert_same([compiled(X) for _ in range(6)], [X + 1] * 6)
    assert type(state["ones"]) is np.ndarray and len(traces) == 3

    running = sk.jit(lambda x: state.update(total=x + state.get("total", 0)) or state["total"])
    assert_same([running(X) for _ in range(3)], [X, X * 2, X * 3])
    assert running(X) is state["total"]


def test_weights_stay_packed_in_a_function_that_is_traced_again(builds):
    weights, gains = np.eye(64, dtype="float32"), collections.deque([2])
    f, x = sk.jit(lambda x: x @ weights * gains[0]), np.ones((8, 64), "float32")
    assert "passed at run time" not in f.explain(x)
    for step in (1, 2, 3):
        weights[0, 0] = step
        assert f(x)[0, 0] == 2 * step
    assert len(builds) == 1


def test_a_bound_method_is_not_bound_again():
    class Holder:
        run = sk.jit(Model().scale)

    assert Holder().run(X)[0] == 2


def test_state_that_is_made_once_returns_to_the_quick_path(compiles):
    f, world, traces = defined("d = {}", "d.setdefault('k', 2)")
    assert [f(X)[0] for _ in range(5)] == [2] * 5
    assert (len(traces), len(compiles)) == (2, 1)
    world["d"]["k"] = 3
    assert f(X)[0] == 3


def test_a_module_imported_inside_the_function_is_followed(monkeypatch):
    settings = types.ModuleType("gain_settings")
    monkeypatch.setitem(sys.modules, "gain_settings", settings)
    f, _, _ = defined("def g():\n from gain_settings import gain\n return gain", "g()")
    for settings.gain in (2, 3):
        assert f(X)[0] == settings.gain


def test_random_arrays_travel_by_pointer_from_the_start(compiles):
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    f = sk.jit(lambda x: x + rng.random(x.shape))
    for _ in range(3):
        assert_same(f(X), X + twin.random(X.shape))
    assert len(compiles) == 1


def test_a_workload_with_passed_values_takes_only_the_calls_arrays(tmp_path):
    gains = collections.deque([np.float32([2] * 6)])
    f = sk.jit(lambda x: x * gains[0])
    workload = f.workload(X)
    assert f.workload(X) is workload
    gains[0] = gains[0] + 1
    assert_same(f(X), X * 3)
    assert list(workload.inputs) == ["x"]
    restored = pickle.loads(pickle.dumps(workload))
    assert_same([workload(X), workload({"x": X})["output0"], restored(X)], [X * 2] * 3)
    assert len(workload.profile(X, repeats=1).kernels) == 1
    assert "captured" not in (workload.export_c(tmp_path) / "workload.h").read_text()


def test_a_value_that_changes_the_graph_is_not_passed():
    exponent = collections.deque([0])
    f = sk.jit(lambda x: x ** exponent[0] + (x.astype("uint8") < exponent[0] * 100))
    for exponent[0] in (2, 4, 5, 1, 2):
        np.testing.assert_allclose(f(X), f.__wrapped__(X), rtol=1e-6)


def test_a_new_object_for_each_call_finds_the_compiled_code(compiles):
    f = sk.jit(lambda x, options: x * options.gain)
    for _ in range(3):
        assert_same(f(X, types.SimpleNamespace(gain=2)), X * 2)
    assert len(compiles) == 1


def test_equal_objects_that_differ_do_not_share_a_trace():
    @dataclasses.dataclass(unsafe_hash=True)
    class Named:
        name: str
        gain: float = dataclasses.field(compare=False)

    f, traces = counting(lambda x, named: x * named.gain)
    assert [f(X, Named("same", gain))[0] for gain in (2.0, 3.0, 2.0)] == [2, 3, 2]
    assert len(traces) == 2


def test_a_plain_function_is_traced_once():
    class Mode(enum.Enum):
        MAX = "max"

    pool, weights, log = sk.Pool1d("max", 2), np.ones(3, "float32"), logging.getLogger("quiet")
    inner = sk.jit(lambda x: sk.relu(x))

    def plain(x, mode, *more, scale=1.0):
        if not isinstance(mode, Mode):
            raise ValueError(f"{mode!r} is no mode")
        if scale != 1:
            log.info("scaling %s", x.shape)
        with np.errstate(all="ignore"):
            parts = [pool(inner(x)) * weights * np.pi, np.linspace(0, 1, 3)[np.newaxis][0]]
        return functools.reduce(np.add, parts) * scale + np.finfo(x.dtype).eps

    f, traces = counting(lambda x: plain(x, Mode.MAX), layout="W")
    f(X), f(X)
    assert len(traces) == 1, f.explain(X)


class Model:
    def __init__(self):
        self.gain = 2.0
        self.run, self.again = sk.jit(self.scale), self.forward

    def scale(self, x):
        return x * self.gain

    @sk.jit
    def forward(self, x):
        return x * self.gain


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copied_objects_jit_methods_use_the_copy(clone):
    def results(model):
        return [method(X)[0] for method in (model.run, model.forward, model.again)]

    original = Model()
    results(original)
    twin = clone(original)
    twin.gain = 3.0
    assert (results(original), results(twin)) == ([2] * 3, [3] * 3)
    alone = clone(original.run)
    original.gain = 4.0
    assert alone(X)[0] == 2


def test_a_copied_jit_function_shares_what_its_function_does():
    gains = [2.0]
    twins = [clone(sk.jit(lambda x: x * gains[0])) for clone in (copy.copy, copy.deepcopy)]
    gains[0] = 3.0
    assert [twin(X)[0] for twin in twins] == [3, 3]


def test_a_doubted_trace_without_its_code_says_so():
    lock, gains = threading.Lock(), collections.deque([2.0])
    f = sk.jit(lambda x: x * gains[0] if lock else x)
    f(X)
    with pytest.warns(sk.SketchWarning, match="repeats its last trace"):
        restored = pickle.loads(pickle.dumps(f))
    assert_same(copy.deepcopy(restored)(X), X * 2)


def test_captured_weights_are_held_once_however_often_they_are_used():
    weights = np.eye(64, dtype="float32")
    f = sk.jit(lambda x: functools.reduce(lambda y, _: y @ weights.T, range(5), x))
    workload = f.workload(np.ones((8, 64), "float32"))
    assert sum(each.nbytes for each in workload.program.constants) < 2 * weights.nbytes
    assert len(pickle.dumps(workload)) < 2 * weights.nbytes


def test_a_fork_during_a_first_call_leaves_the_child_free():
    inside, forked, parent = threading.Event(), threading.Event(), os.getpid()

    @sk.jit
    def f(x):
        inside.set()
        if os.getpid() == parent:
            forked.wait()
        return x + 1

    thread = threading.Thread(target=f, args=(X,))
    thread.start()
    inside.wait()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        signal.alarm(60)
        try:
            os._exit(not np.array_equal(f(X), X + 1))
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
