"""Annotations, type parameters and newer bytecode cost no proof, and hide no change.

Each case runs on every Python that can compile it.
"""

import sys

import pytest

import sketch as sk
from tests.jit.support import X, assert_same
from tests.jit.test_reuse import defined

TYPING = "import typing, numpy.typing as npt\nfrom typing import *\n"
# Annotations that lead to something that cannot be checked for changes.
ANNOTATED = "class C:\n k: int = 2\n clock: time.struct_time\n spare: Optional[threading.Thread]\n"
METHOD = "class C:\n k = 2\n clock = time.time\n"

# The first Python 3 that has it, what is set up, a number, and a change that turns it from 2 to 3.
CASES = [
    (11, ANNOTATED + "c = [C()]", "[*c][0].k", "C.k = 3"),
    (11, ANNOTATED, "C().k", "C.k = 3"),
    (11, ANNOTATED + "class D(C):\n more: float", "D().k", "C.k = 3"),
    (11, ANNOTATED + "C.__annotations__", "C().k", "C.k = 3"),
    (11, "@dataclasses.dataclass\nclass C:\n k: int\n clock: time.struct_time = None",
     "C(box.gain).k", "box.gain = 3"),
    (11, "@dataclasses.dataclass(frozen=True, slots=True)\nclass C:\n k: list[int]\nc = [C([2])]",
     "[*c][0].k[0]", "c[0].k[0] = 3"),
    (11, "@dataclasses.dataclass\nclass C:\n k: list = dataclasses.field(default_factory=list)\n"
     " def __post_init__(self) -> None: self.k.append(2)", "len(C().k) + box.gain - 1",
     "box.gain = 3"),
    (11, "class P(NamedTuple):\n k: list\n clock: time.struct_time = None\np = P([2])", "p.k[0]",
     "p.k[0] = 3"),
    (11, "class P(NamedTuple):\n k: int", "P(box.gain).k", "box.gain = 3"),
    (11, "class D(TypedDict):\n k: int\n clock: time.struct_time", "D(k=box.gain)['k']",
     "box.gain = 3"),
    (11, "class E(enum.Enum):\n _value_: int\n A = 2\n B = 3\ne = E.A", "e.value", "e = E.B"),
    (11, "class S(Protocol):\n k: int\nclass C(S):\n k: int = 2\nc = [C()]", "[*c][0].k",
     "C.k = 3"),
    (11, "def g(t: time.struct_time = None) -> os.PathLike: return box.gain", "g()",
     "box.gain = 3"),
    (11, METHOD + " def g(self, t: clock = None) -> int: return self.k", "C().g()", "C.k = 3"),
    (11, METHOD + " @staticmethod\n def g() -> int: return C.k", "C.g()", "C.k = 3"),
    (11, METHOD + " @classmethod\n def g(cls) -> Self: return cls.k", "C.g()", "C.k = 3"),
    (11, METHOD + " @property\n def g(self) -> int: return self.k", "C().g", "C.k = 3"),
    (11, METHOD + " @sk.jit\n def g(self, x: int) -> int: return x * self.k\nc = C()",
     "c.k + (c.g is None)", "C.k = 3"),
    (11, "def h(k: int) -> int: return k * box.gain\n"
     "g = functools.update_wrapper(functools.partial(h, 1), h)", "g()", "box.gain = 3"),
    (11, "def g():\n def h(a: npt.NDArray[np.float32], b: Optional[int] = 0) -> Any: return a\n"
     " return h(box.gain)", "g()", "box.gain = 3"),
    (11, "m = types.ModuleType('m'); exec('import time\\nk: int = 2\\nt: time.time', vars(m))\n"
     "ms = [m]", "[*ms][0].k", "m.k = 3"),
    (11, "T = TypeVar('T', bound=int)\nclass C(Generic[T]):\n k: T = 2", "C[int]().k", "C.k = 3"),
    (11, "T = TypeVar('T')", "cast(T, box.gain)", "box.gain = 3"),
    (11, "Gain = NewType('Gain', int)", "Gain(box.gain)", "box.gain = 3"),
    (11, "A = Annotated[int | None, 'gain']", "cast(A, box.gain)", "box.gain = 3"),
    (11, "", "cast(npt.NDArray[np.int32], box.gain)", "box.gain = 3"),
    (11, "big = dict.fromkeys([*range(10**6), None, True, '', -1], 2)",
     "big[None] + big[''] * big[True] - 2 * big[-1]", "big[None] = 3"),
    (11, "t = [0, 2, 0]", "sum(t[1:2])", "t[1] = 3"),
    (11, "def g(a, b): return max(a, b.gain)", "g(0, box)", "box.gain = 3"),
    (11, "t = [2]", "2 + any(k > 2 for k in t)", "t[0] = 3"),
    (11, "class C:\n def __enter__(self) -> int: return box.gain\n def __exit__(self, *_): pass\n"
     "def g():\n with C() as k: return k", "g()", "box.gain = 3"),
    (11, "def g():\n from math import floor\n return floor(box.gain)", "g()", "box.gain = 3"),
    (12, "class C[T: int, *Ts, **P]:\n k: T = 2", "C().k", "C.k = 3"),
    (12, "class C[T]:\n k: T = 2", "C[int]().k", "C.k = 3"),
    (12, "def g[T](k: T) -> T: return k", "g(box.gain)", "box.gain = 3"),
    (12, "def g():\n def h[T](k: T) -> T: return k\n return h(box.gain)", "g()", "box.gain = 3"),
    (12, "type Gain = int | time.struct_time", "cast(Gain, box.gain)", "box.gain = 3"),
    (12, "type Pair[T] = tuple[T, T]", "cast(Pair[int], box.gain)", "box.gain = 3"),
    (14, "class C:\n k: NotDefined = 2", "C().k", "C.k = 3"),
    (14, "@dataclasses.dataclass\nclass C:\n k: NotDefined", "C(box.gain).k", "box.gain = 3"),
    (14, "g = functools.partial(max, functools.Placeholder, 0)", "g(box.gain)", "box.gain = 3"),
    (14, "", "t'{box.gain}'.values[0]", "box.gain = 3"),
    (15, "d = frozendict(k=[2])", "d['k'][0]", "d['k'][0] = 3"),
    (15, "S = sentinel('S')\ndef g(k=S): return box.gain if k is S else k", "g()", "box.gain = 3"),
]  # fmt: skip

# Code that reads annotations. It may be traced at each call, but must see the change.
READERS = [
    (11, "class C:\n k: 2", "C.__annotations__['k']", "C.__annotations__['k'] = 3"),
    (11, "class C:\n k: 2\nC.__annotations__", "C.__annotations__['k']",
     "C.__annotations__ = {'k': 3}"),
    (11, "class C:\n k: 2", "get_type_hints(C)['k']", "C.__annotations__['k'] = 3"),
    (11, "def g(k: 2): pass", "g.__annotations__['k']", "g.__annotations__['k'] = 3"),
    (12, "type Held = box", "Held.__value__.gain", "box.gain = 3"),
    (12, "class C[T: box]: pass", "C.__type_params__[0].__bound__.gain", "box.gain = 3"),
    (14, "class C:\n k: box.gain", "C.__annotate__(1)['k']", "box.gain = 3"),
]  # fmt: skip


def runnable(cases):
    return [case for minor, *case in cases if sys.version_info >= (3, minor)]


def traces_across_a_change(setup, number, change):
    f, world, traces = defined(TYPING + setup, number)
    assert_same([f(X) for _ in range(3)], [X * 2] * 3)
    exec(change, world)
    assert_same([f(X) for _ in range(3)], [X * 3] * 3)
    return len(traces), f.explain(X).splitlines()[0]


@pytest.mark.parametrize(("setup", "number", "change"), runnable(CASES))
def test_it_is_traced_once_for_each_state(setup, number, change):
    count, reason = traces_across_a_change(setup, number, change)
    assert count == 2, reason


@pytest.mark.parametrize(("setup", "number", "change"), runnable(READERS))
def test_annotations_that_are_read_are_followed(setup, number, change):
    traces_across_a_change(setup, number, change)


def test_a_class_with_the_annotation_function_of_python_314():
    setup = (
        "class C:\n k = 2\nnames = vars(C)\nC.__annotate_func__ = lambda format: names.get('int')"
    )
    assert traces_across_a_change(setup, "C().k", "C.k = 3")[0] == 2


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_of_the_function_itself_are_not_evaluated():
    world = {}
    exec("def f(x: NotDefined, k: int[str] = 2) -> Nor.this: return x * k", world)
    assert_same(sk.jit(world["f"], layout={"x": "W"})(X), X * 2)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="there are no lazy imports")
def test_a_lazy_import_is_followed_once_it_has_happened():
    f, world, traces = defined("lazy import cmath", "cmath.sqrt(box.gain ** 2).real")
    assert_same([f(X) for _ in range(5)], [X * 2] * 5)
    assert len(traces) <= 2
    world["box"].gain = 3
    assert_same(f(X), X * 3)
