"""Makes the graph of a seed."""

import math
from functools import partial

from tests.fuzz import anchors, everyday, filters, whole
from tests.fuzz.elementwise import combine, elementwise, to_float
from tests.fuzz.graphs import TYPES, RandomGraph
from tests.fuzz.index_maps import index_map
from tests.fuzz.quantized import quantized
from tests.fuzz.warps import warp
from tests.reference import spatial_axes


def _siblings(graph, x):
    """Windows of one geometry over relatives of `x`, combined as in SSIM."""
    result = _extend(graph, "p", x) or x
    for _ in range(graph.pick(1, 1, 2, 4)):
        relative = _extend(graph, "e", x) or x
        sibling = relative.tensor.layout and graph.add(anchors.pool(graph, relative, repeat=True))
        result = (sibling and graph.add(combine(graph, result, sibling))) or result
    return elementwise(graph, result)


def _join(graph, x):
    """Closes a diamond, as a residual connection does."""
    alike = [
        each
        for each in graph.entries
        if each is not x
        and (each.array.ndim, each.tensor.layout) == (x.array.ndim, x.tensor.layout)
        and all(m in (1, n) or n == 1 for m, n in zip(each.array.shape, x.array.shape, strict=True))
    ]
    return combine(graph, x, graph.pick(*alike or [x]))


def _known(graph, x):
    """An operand that is computed from a constant, which the planner may fold."""
    known = graph.leaf(x.array.shape, x.array.dtype, constant=True)
    for letter in graph.pick("e", "ee", "ie", "ei"):
        known = _extend(graph, letter, known) or known
    return combine(graph, known, x if known.array.shape == x.array.shape else known)


# Each letter of a script draws an op, or a few that belong together.
FAMILIES = {
    "e": elementwise,
    "i": index_map,
    "p": anchors.pool,
    "a": anchors.adaptive_pool,
    "c": anchors.conv,
    "t": anchors.conv_transpose,
    "m": anchors.matmul,
    "h": partial(anchors.matmul, of_rows=True),
    "l": partial(anchors.softmax, of_rows=True),
    "q": quantized,
    "r": anchors.reduction,
    "s": anchors.softmax,
    "z": anchors.resize,
    "W": warp,
    "w": anchors.wide_conv,
    "d": anchors.depthwise_conv,
    "f": filters.stencil,
    "n": filters.shifts,
    "g": everyday.gather,
    "o": everyday.order,
    "u": everyday.running,
    "v": everyday.windows,
    "x": everyday.channels,
    "y": everyday.skinny,
    "S": whole.scatter,
    "C": whole.masked,
    "R": whole.ranks,
    "L": whole.objects,
    "M": whole.measurement,
    "b": _siblings,
    "j": _join,
    "k": _known,
}
NEED_LAYOUT, NEED_FLOAT, CONTRACTIONS = "pactzwdb", "ctswdyhlq", "ctmwdyhq"
# The chains that the planner fuses hardest.
FAVOURITES = ["p", "ep", "pe", "epe", "pp", "ppe", "epep", "c", "ce", "ece", "cep", "cp", "cec",
              "t", "te", "ete", "ic", "ci", "ip", "eie", "ere", "me", "ew", "wej", "wep", "wa",
              "de", "cde", "dc", "b", "bj", "pj", "ppp", "rj", "cr",
              "f", "efe", "ff", "fjfj", "if", "fi", "frjf", "nn", "enj", "fnp",
              "ege", "igi", "gr", "gp", "cg", "gf", "eoe", "io", "eue", "iuj", "eve", "ivj", "fv",
              "eSe", "iSi", "SS", "eRe", "iRj", "eLe", "iLi", "Lr", "fLf", "eMe", "iM",
              "eCe", "iCi",
              "exe", "xp", "eye", "iy",
              "hlh", "helh", "ihlehe", "hjlh", "hlih", "hrjh", "q", "eqe", "qp", "iqq"]  # fmt: skip
LAYOUTS = ["NCHW", "NHWC"] * 6 + ["NCW", "NWC", "NCDHW", "NDHWC", "NC1HWC0", "CHW", "HWC", "CW",
                                  "WC", "CDHW", "DHWC", "W", "HW", "DHW"]  # fmt: skip
CHANNELS = [1, 2, 3, 3, 4, 8, 16, 17, 32, 33, 48, 64]
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 24, 31, 33, 40, 65, 70, 131, 260]
# The most elements of a small graph's first input.
SMALL = 3_000


def random_graph(seed, script=None, small=False, target=None):
    """`script` names the ops by the letters of FAMILIES, and is drawn too when left out."""
    graph = RandomGraph(seed)
    if script is None:
        letters = graph.random.choices(
            "eeeeeWiiipppactmrrszdjjkfffnggoouuvvxySRLM", k=graph.pick(1, 2, 2, 3, 3, 4, 7)
        )
        script = graph.pick(*FAVOURITES) if graph.chance(0.5) else "".join(letters)
    if target == "opencl":
        # It refuses what needs a whole array.
        script = script.replace("L", "e").replace("C", "e")
    if set(script) & set(CONTRACTIONS) and not graph.has_extremes:
        graph.non_finite_chance = graph.pick(0, 1)
    latest = _first_input(graph, script, small)
    for letter in script:
        earlier = [each for each in graph.entries if each.step or each is graph.entries[0]]
        x = graph.pick(*earlier) if graph.chance(0.15) else latest
        latest = _extend(graph, letter, x) or latest
    steps = [each for each in graph.entries if each.step]
    used = [operand for each in steps for operand in each.step.operands]
    graph.outputs = [each for each in steps if each not in used or graph.chance(0.1)] or [latest]
    return graph


def _first_input(graph, script, small):
    dtype = graph.pick(*["float32"] * 12, *["float16"] * 4, "uint8", "uint8", "int8", *TYPES)
    budget = graph.pick(2_000, 20_000, 20_000, 20_000, 250_000)
    is_large = graph.chance(0.02) and not set(script) & set("ctwmhq")
    is_spatial = any(letter in NEED_LAYOUT + "q" * (budget > 2_000) for letter in script)
    layout = graph.pick(*LAYOUTS) if is_spatial or graph.chance(0.3) else None
    if "w" in script:
        layout, budget = graph.pick("NCHW", "NHWC"), 80_000
        choices = [{"N": [1, 1, 2], "C": CHANNELS[-4:]}.get(name, LENGTHS[3:]) for name in layout]
    elif "h" in script:
        layout, choices = None, [[1, 2, 3]] * graph.pick(0, 1, 2) + [LENGTHS[8:], LENGTHS]
    elif layout is None:
        choices = [LENGTHS] * graph.pick(0, 1, 1, 2, 2, 2, 3, 3, 4, 5)
    elif layout == "NC1HWC0":
        choices = [[1, 2], [1, 2, 3], LENGTHS, LENGTHS, [16, 16, 4]]
    else:
        choices = [{"N": [1, 1, 2, 3], "C": CHANNELS}.get(name, LENGTHS) for name in layout]
    shape = [graph.pick(*each) for each in choices]
    spatial = spatial_axes(layout) if layout else []
    if is_large and shape:
        # Past the sizes at which the planner expects a tensor to stay in the cache.
        budget = 1_500_000
        while math.prod(shape) < budget:
            shape[graph.pick(*spatial or range(len(shape)))] *= 3
    while math.prod(shape) > (min(budget, SMALL) if small else budget):
        longest = max(spatial or range(len(shape)), key=shape.__getitem__)
        shape[longest] = shape[longest] * 2 // 3
    others = [axis for axis in range(len(shape)) if axis not in spatial]
    if others and layout != "NC1HWC0" and graph.chance(0.02):
        shape[graph.pick(*others)] = 0
    return graph.leaf(shape, dtype, layout)


def _extend(graph, letter, x):
    layout = x.tensor.layout
    if letter in NEED_LAYOUT and not (layout and _has_pixels(x.array.shape, layout)):
        letter = "e"
    if letter in NEED_FLOAT and x.array.dtype.kind != "f":
        x = graph.add(to_float(graph, x))
    for _ in range(5):
        entry = graph.add(FAMILIES[letter](graph, x))
        if entry:
            return entry
    return None


def _has_pixels(shape, layout):
    axes = range(1, 5) if layout == "NC1HWC0" else spatial_axes(layout)
    return all(shape[axis] for axis in axes)
