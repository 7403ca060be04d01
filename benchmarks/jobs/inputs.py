"""Synthetic images for the jobs, with uneven light, texture and noise."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from benchmarks.objects.timing import Shape, Sizes

Generator = np.random.Generator
Arrays = tuple[Any, ...]


def _noise(rng: Generator, shape: Shape) -> Any:
    return rng.standard_normal(shape, "float32")


def _clouds(rng: Generator, shape: Shape, width: float) -> Any:
    """Returns noise that is smooth over `width`, with a mean of 0 and a standard deviation of 1."""
    field = _noise(rng, shape)
    for _ in range(2):
        field = ndimage.uniform_filter(field, round(width), mode="wrap")
    return (field - field.mean()) / field.std()


def _ellipses(rng: Generator, shape: Shape, radius: float, cover: float) -> Any:
    """Returns ellipses or ellipsoids of differing brightness, some of which touch or are hollow."""
    image, rank = np.zeros(shape, "float32"), len(shape)
    reach = math.ceil(1.3 * radius)
    for _ in range(max(round(cover * image.size / (1.7 * radius) ** rank), 3)):
        centre = rng.integers(shape)
        low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, shape)
        box = tuple(map(slice, low, high))
        offsets = np.moveaxis(np.mgrid[box], 0, -1) - centre
        axes = np.linalg.qr(rng.normal(size=(rank, rank)))[0] / rng.uniform(0.7, 1.3, rank)
        distance = np.linalg.norm(offsets @ axes, axis=-1) / radius
        hollow = 0.3 * (rng.random() < 0.2)
        image[box][(hollow <= distance) & (distance < 1)] = rng.uniform(0.7, 1)
    return image


def _stained(rng: Generator, objects: Any) -> Any:
    """Returns what a 12-bit camera would see of the objects."""
    light = 1500 * objects * (1 + 0.08 * _clouds(rng, objects.shape, 3))
    light = ndimage.gaussian_filter(light, 1) + 250 + 25 * _clouds(rng, objects.shape, 150)
    return (light + 2 * np.sqrt(light) * _noise(rng, light.shape)).clip(0, 4095).astype("uint16")


def _radius(shape: Shape) -> Any:
    """Returns the distance from the centre, which is 1 at the middle of each face."""
    grids = np.ix_(*(np.linspace(-1, 1, side, dtype="float32") for side in shape))
    return np.sqrt(sum(grid**2 for grid in grids))


def _points(rng: Generator, shape: Shape, spacing: int, brightness: Callable[[int], Any]) -> Any:
    """Returns a blurred point for every `spacing` elements."""
    image = np.zeros(shape, "float32")
    count = image.size // spacing + 3
    image.flat[rng.integers(image.size, size=count)] = brightness(count)
    return ndimage.gaussian_filter(image, 1.4)


def nuclei(rng: Generator, sizes: Sizes) -> Arrays:
    return (_stained(rng, _ellipses(rng, sizes.plane, 12, 0.15)),)


def grains(rng: Generator, sizes: Sizes) -> Arrays:
    return ((_stained(rng, _ellipses(rng, sizes.plane, 14, 0.35)) >> 4).astype("uint8"),)


def head(rng: Generator, sizes: Sizes) -> Arrays:
    radius = _radius(sizes.volume) + 0.01 * _clouds(rng, sizes.volume, 15)
    folds = _clouds(rng, sizes.volume, 7)
    tissue = np.select(
        [radius > 0.85, radius > 0.78, radius < 0.15, folds > 0], [0, 900, 30, 700], 450
    )
    return (np.abs(tissue + 20 * _noise(rng, sizes.volume)).astype("int16"),)


def segmentations(rng: Generator, sizes: Sizes) -> Arrays:
    organ = _radius(sizes.volume) + 0.05 * _clouds(rng, sizes.volume, 25)
    errors = _clouds(rng, sizes.volume, 7)
    return organ < 0.6, (organ + 0.015 * errors < 0.6) | (errors > 3.5)


def training_pair(rng: Generator, sizes: Sizes) -> Arrays:
    objects = _ellipses(rng, sizes.plane, 20, 0.2)
    classes = np.digitize(objects, [0.1, 0.85]).astype("uint8")
    return _stained(rng, objects), classes, rng.uniform(-1, 1, (2, *sizes.plane)).astype("float32")


def two_views(rng: Generator, sizes: Sizes) -> Arrays:
    scene = _clouds(rng, sizes.plane, 60) + 0.3 * _clouds(rng, sizes.plane, 9)
    moved = ndimage.rotate(scene, 0.8, reshape=False, order=1, mode="nearest")
    moved = ndimage.shift(moved, (6.4, -3.7), order=1, mode="nearest")
    return tuple(view + 0.05 * _noise(rng, sizes.plane) for view in (scene, moved))


def coast(rng: Generator, sizes: Sizes) -> Arrays:
    hills = sum(0.3 * width * _clouds(rng, sizes.plane, width) for width in (5, 20, 80, 240))
    return (hills + np.linspace(0, 700, sizes.plane[1], dtype="float32"),)


def rock(rng: Generator, sizes: Sizes) -> Arrays:
    solid = ndimage.uniform_filter(np.float32(_clouds(rng, sizes.volume, 7) > -0.85), 2)
    return ((9000 + 14000 * solid + 1500 * _noise(rng, sizes.volume)).clip(0).astype("uint16"),)


def stars(rng: Generator, sizes: Sizes) -> Arrays:
    light = _points(rng, sizes.plane, 8000, lambda count: 3000 * (1 + rng.pareto(1.2, count)))
    light += 400 + 3 * _clouds(rng, sizes.plane, 400)
    return (light + np.sqrt(light) * _noise(rng, sizes.plane),)


def stack(rng: Generator, sizes: Sizes) -> Arrays:
    objects = _ellipses(rng, sizes.volume, 10, 0.12)
    spots = _points(rng, sizes.volume, 2000, lambda count: rng.uniform(2e4, 4e4, count))
    probe = 200 + 60 * objects + spots + 15 * _noise(rng, sizes.volume)
    return _stained(rng, objects), probe.astype("uint16")


def concrete(rng: Generator, sizes: Sizes) -> Arrays:
    paths = _clouds(rng, sizes.plane, 120) + 0.05 * _clouds(rng, sizes.plane, 10)
    cracks = np.exp(-((paths / 0.03) ** 2)) * (_clouds(rng, sizes.plane, 90) > -0.3)
    surface = 150 + 12 * _clouds(rng, sizes.plane, 70) + 4 * _noise(rng, sizes.plane)
    return ((surface * (1 - 0.6 * cracks)).clip(0, 255).astype("uint8"),)


# Each job's name has what makes its arguments.
INPUTS: dict[str, Callable[[Generator, Sizes], Arrays]] = {
    "count_cells": nuclei,
    "split_touching": grains,
    "shape_features": nuclei,
    "prepare_scan": head,
    "surface_distances": segmentations,
    "augment": training_pair,
    "register": two_views,
    "terrain": coast,
    "porosity": rock,
    "photometry": stars,
    "spots_per_nucleus": stack,
    "find_cracks": concrete,
}
