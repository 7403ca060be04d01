"""This is the clustering program as Numba loops."""

import numpy as np
from numba import prange
from numpy import ndarray

from benchmarks.whole.numba_tools import parallel, serial

# The distances of this many points are found together, so that the inner loops are vectorised.
_BLOCK = 256


@serial
def _assign_block(
    labels: ndarray, nearest: ndarray, columns: ndarray, start: int, centres: ndarray
) -> None:
    squared = np.empty(len(labels))
    nearest[:] = np.inf
    for j in range(len(centres)):
        squared[:] = 0.0
        for axis in range(len(columns)):
            column, centre = columns[axis, start:], centres[j, axis]
            for i in range(len(labels)):
                squared[i] += (column[i] - centre) ** 2
        for i in range(len(labels)):
            labels[i] = j if squared[i] < nearest[i] else labels[i]
            nearest[i] = min(squared[i], nearest[i])


@parallel
def _assign(
    labels: ndarray, nearest: ndarray, sums: ndarray, columns: ndarray, centres: ndarray
) -> None:
    """Label the points, and add up each block's members of each cluster, with their count last."""
    for block in prange(len(sums)):
        start, stop = block * _BLOCK, min((block + 1) * _BLOCK, len(labels))
        _assign_block(labels[start:stop], nearest[start:stop], columns, start, centres)
        for i in range(start, stop):
            total = sums[block, labels[i]]
            for axis in range(len(columns)):
                total[axis] += columns[axis, i]
            total[-1] += 1


def k_means(points: ndarray, k: int, max_iter: int) -> tuple[ndarray, ndarray, float]:
    """Cluster points by Lloyd's algorithm until the centres stop moving."""
    count, axes = points.shape
    centres = points[np.random.default_rng(2).choice(count, k, replace=False)]
    columns, labels, nearest = points.T.copy(), np.zeros(count, np.intp), np.empty(count)
    sums = np.empty((-(-count // _BLOCK), k, axes + 1))
    for _ in range(max_iter):
        sums.fill(0.0)
        _assign(labels, nearest, sums, columns, centres)
        totals, members = np.split(sums.sum(axis=0), [axes], axis=1)
        moved = np.where(members > 0, totals / np.maximum(members, 1), centres)
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, labels, nearest.sum()
