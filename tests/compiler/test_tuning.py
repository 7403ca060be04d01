"""Tuning, its records, and profiles."""

import numpy as np
import pytest

import sketch as sk
from sketch import tuning
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.cpu.schedule.tuning import Schedule
from tests.compiler.cases import CASES
from tests.ops.support import normal, record

# As the first release wrote them. Every later one must find and read them.
KEY_V1 = "3fafd096cde64fe85d305e542256992e6ad37a963bed8246303b96022cca4c80"
LINE_BUFFER_KEY_V1 = "9ad4b56efe90c57e0dd57caca49affc8b142b7690093983912a11ad6a462174b"
RECORD_V1 = (
    b'{"version": 1, "schedule": {"task_scale": 0, "channel_vectors": 2, "tile_rows": 0, '
    b'"tile_vectors": 0, "band_rank": 0, "prefetch": 0}}'
)


def pooling(size):
    x = normal((1, size, size, 64))
    return record(lambda x: [sk.Pool2d("avg", 3, stride=2, pad=1)(x)], x, layout="NHWC"), x


def test_the_winner_is_kept_and_later_compiles_find_it(monkeypatch):
    sketch, x = pooling(21)
    default = sketch.compile()
    winner = default.kernels[0].schedules[2]
    ratios = iter([[0.9], [0.5], *[[1.0]] * (len(default.kernels[0].schedules) - 3), [0.6]])
    monkeypatch.setattr(tuning, "_ratios", lambda *arguments: next(ratios))
    assert sketch.compile(tune=True).kernels[0].schedule == winner

    monkeypatch.setattr(tuning, "_ratios", None)
    for later in (sketch.compile(), sketch.compile(tune=True)):
        assert later.kernels[0].schedule == winner
        assert f"tuned:  {winner}" in later.explain()
        np.testing.assert_array_equal(later(x), default(x))


def test_a_winner_that_does_not_win_again_is_dropped(monkeypatch):
    ratios = iter([[0.5]])
    monkeypatch.setattr(tuning, "_ratios", lambda *arguments: next(ratios, [1.0]))
    assert pooling(23)[0].compile(tune=True).kernels[0].schedule == Schedule()


def test_real_timings_change_no_bit():
    sketch, x = pooling(22)
    expected = sketch.compile()(x)
    np.testing.assert_array_equal(sketch.compile(tune=True)(x), expected)


def test_records_of_version_1_are_found_and_read(monkeypatch):
    monkeypatch.setattr(tuning.host, "cpu_name", lambda: "a CPU")
    (kernel,) = make_plan(pooling(21)[0]._graph(), TARGETS["avx2"]).kernels
    assert tuning.record_key(kernel, TARGETS["avx2"], 2) == KEY_V1
    assert tuning.parse_record(RECORD_V1) == Schedule(channel_vectors=2)
    (kernel,) = make_plan(CASES["a line buffer"].sketch()._graph(), TARGETS["avx2"]).kernels
    assert not kernel.stages[0].anchors
    assert tuning.record_key(kernel, TARGETS["avx2"], 2) == LINE_BUFFER_KEY_V1


@pytest.mark.parametrize(
    "data",
    [b"", b"\xff", b"[]", b'{"version": 99}', RECORD_V1[:40], RECORD_V1.replace(b"2", b"777")],
)
def test_a_broken_or_illegal_record_gives_the_default(data, monkeypatch):
    monkeypatch.setattr(tuning.cache, "read_record", lambda key: data)
    assert pooling(24)[0].compile().kernels[0].schedule == Schedule()


def test_a_profile_has_a_row_for_each_kernel():
    x = normal((1, 9, 9, 16))
    weights = normal((16, 16, 1, 1))
    workload = record(
        lambda x: [sk.Conv2d()(sk.Pool2d("max", 2)(x), weights)], x, layout="NHWC"
    ).compile()
    profile = workload.profile(x, repeats=2)
    assert [row.name for row in profile.kernels] == [kernel.name for kernel in workload.kernels]
    for row, kernel in zip(profile.kernels, workload.kernels, strict=True):
        assert row.gigabytes_per_second == pytest.approx(kernel.bytes_moved / row.seconds / 1e9)
        assert row.name in str(profile)
    assert profile.kernels[0].limited_by == "memory"
    with pytest.raises(sk.ValidationError):
        workload.profile(x[0])
