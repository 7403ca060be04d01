"""Views against NumPy's own, and the arena against a count of what is live."""

import itertools

import numpy as np

from sketch.ir.stages import Buffer
from sketch.ir.view import View
from sketch.plan.arena import place_in_arena


def offsets(view):
    along = [np.array(a.table or range(a.length)) * a.stride for a in view.axes]
    return view.offset + sum(np.ix_(*along), np.zeros(view.shape, int))


def test_views_reach_the_elements_that_numpy_does():
    random = np.random.default_rng(0)
    reshapes = 0
    for _ in range(300):
        expected = np.arange(2 * 3 * 4 * 6).reshape(2, 3, 4, 6)
        view = View.dense(expected.shape)
        for kind in random.integers(4, size=4):
            axis = int(random.integers(expected.ndim))
            if kind == 0:
                order = random.permutation(expected.ndim).tolist()
                view, expected = view.transpose(order), expected.transpose(order)
            elif kind == 1:
                picks = random.integers(expected.shape[axis], size=random.integers(1, 5)).tolist()
                view, expected = view.select(axis, picks), expected.take(picks, axis)
            elif kind == 2:
                expected = np.broadcast_to(expected, (2, *expected.shape))
                view = view.broadcast(expected.shape)
            else:
                first = random.choice([n for n in (1, 2, 3, 4) if expected.size % n == 0])
                shape = (int(first), int(expected.size // first))
                if reshaped := view.reshape(shape):
                    view, expected, reshapes = reshaped, expected.reshape(shape), reshapes + 1
            np.testing.assert_array_equal(offsets(view), expected)
    assert reshapes > 50


def arena_buffer(nbytes):
    return Buffer("arena", np.dtype("uint8"), int(nbytes))


def test_live_buffers_never_overlap():
    random = np.random.default_rng(1)
    buffers = [arena_buffer(max(0, size)) for size in random.integers(-1500, 5000, 60)]
    steps = [
        [buffers[max(0, i - int(back))] for back in (0, *random.integers(9, size=2))]
        for i in range(60)
    ]
    places, size = place_in_arena(steps, 64)
    uses = {b: [i for i, step in enumerate(steps) if b in step] for b in buffers}
    for a, b in itertools.combinations(buffers, 2):
        if a.size and b.size and uses[a][0] <= uses[b][-1] and uses[b][0] <= uses[a][-1]:
            assert places[a] + a.nbytes <= places[b] or places[b] + b.nbytes <= places[a]
    assert all(places[b] % 64 == 0 and places[b] + b.nbytes <= size for b in buffers)


def test_a_chain_needs_two_buffers_however_long_it_is():
    buffers = [arena_buffer(640) for _ in range(50)]
    assert place_in_arena(list(itertools.pairwise(buffers)), 64)[1] == 1280
