"""Labelling, distances and hole filling. A peer returns whichever type is quickest for it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import cc3d
import cv2
import diplib
import edt
import fill_voids
import numpy as np
import scipy.ndimage

from benchmarks.objects.rows import Calls, Row, assert_close, mask_of
from benchmarks.objects.timing import Shape, Sizes
from benchmarks.sampling import Call
from benchmarks.settings import THREADS
from sketch import ndimage

NEIGHBOURS = {(2, 1): 4, (2, 2): 8, (3, 1): 6, (3, 3): 26}
SPACING = (2.5, 0.7, 0.7)

cv2.setNumThreads(THREADS)
diplib.SetNumberOfThreads(THREADS)


def _calls(name: str, mask: Any, peers: dict[str, Call], **named: Any) -> Calls:
    ours, scipys = (partial(getattr(x, name), mask, **named) for x in (ndimage, scipy.ndimage))
    return Calls(ours, scipys, peers, mask.size)


def _for_diplib(mask: Any) -> Any:
    """Wraps an array without a copy, and keeps a short axis from being taken for channels."""
    return diplib.Image(mask, None)


def _assert_same_objects(result: Any, wanted: tuple[Any, int]) -> None:
    """Checks labels that may number the objects in another order."""
    result, (labels, count) = np.asarray(result), wanted
    renumbered = np.zeros(count + 1, result.dtype)
    renumbered[labels] = result
    assert renumbered[0] == 0 and len(np.unique(renumbered)) == count + 1, "objects are joined"
    assert_close(result, renumbered[labels])


def _label(kind: str, shape: Shape, seed: int, connectivity: int) -> Calls:
    mask, neighbours = mask_of(kind, shape, seed), NEIGHBOURS[len(shape), connectivity]
    peers: dict[str, Call] = {
        "cc3d": lambda: cc3d.connected_components(mask, connectivity=neighbours, binary_image=True),
        "DIPlib": partial(diplib.Label, _for_diplib(mask), connectivity),
    }
    if mask.ndim == 2:
        pixels = mask.view("uint8")
        peers["OpenCV"] = lambda: cv2.connectedComponents(pixels, connectivity=neighbours)[1]
    structure = scipy.ndimage.generate_binary_structure(mask.ndim, connectivity)
    calls = _calls("label", mask, peers, structure=structure)
    return calls._replace(check_peer=_assert_same_objects)


def labelling(sizes: Sizes) -> Iterator[Row]:
    for shape, kind in itertools.product((sizes.plane, sizes.volume), ("blobs", "noise")):
        for connectivity in 1, len(shape):
            label = f"label {len(shape)}-D {kind}, {NEIGHBOURS[len(shape), connectivity]}-connected"
            yield label, partial(_label, kind, shape, sizes.seed, connectivity)


def _distance(kind: str, shape: Shape, seed: int, sampling: Any = None) -> Calls:
    mask = mask_of(kind, shape, seed)
    image = _for_diplib(mask)
    if sampling:
        image.SetPixelSize(
            diplib.PixelSize([diplib.PhysicalQuantity(x, "m") for x in sampling[::-1]])
        )
    peers: dict[str, Call] = {
        "edt": partial(edt.edt, mask, anisotropy=sampling, parallel=THREADS),
        "DIPlib": partial(diplib.EuclideanDistanceTransform, image, "object", "separable"),
    }
    if mask.ndim == 2:
        pixels = mask.view("uint8")
        peers["OpenCV"] = partial(cv2.distanceTransform, pixels, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return _calls("distance_transform_edt", mask, peers, sampling=sampling)


def distances(sizes: Sizes) -> Iterator[Row]:
    for shape in sizes.plane, sizes.volume:
        for kind in "blobs", "noise", "sparse":
            yield f"edt {len(shape)}-D {kind}", partial(_distance, kind, shape, sizes.seed)
    yield "edt 3-D pores, anisotropic", partial(_distance, "pores", shape, sizes.seed, SPACING)


def _flood(mask: Any) -> Any:
    padded = cv2.copyMakeBorder(mask.view("uint8"), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
    cv2.floodFill(padded, None, (0, 0), 2)
    return padded[1:-1, 1:-1] != 2


def _fill(kind: str, shape: Shape, seed: int) -> Calls:
    mask = mask_of(kind, shape, seed)
    peers: dict[str, Call] = {
        "DIPlib": partial(diplib.FillHoles, _for_diplib(mask), 1),
        "fill_voids": partial(fill_voids.fill, mask),
    }
    if mask.ndim == 2:
        peers["OpenCV"] = partial(_flood, mask)
    return _calls("binary_fill_holes", mask, peers)


def filling(sizes: Sizes) -> Iterator[Row]:
    for shape, kind in itertools.product((sizes.plane, sizes.volume), ("blobs", "pores", "noise")):
        yield f"fill {len(shape)}-D {kind}", partial(_fill, kind, shape, sizes.seed)
