"""Imaging jobs, written for SciPy and NumPy. Each goes from arrays to the numbers wanted."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

Results = dict[str, Any]


def otsu(image: Any) -> Any:
    """Returns the threshold that best separates two classes of pixels."""
    counts, edges = np.histogram(image, bins=256)
    centres = (edges[:-1] + edges[1:]) / 2
    below, mass = np.cumsum(counts)[:-1], np.cumsum(counts * centres)
    above = image.size - below
    gap = mass[:-1] / below - (mass[-1] - mass[:-1]) / above
    return centres[np.argmax(below * above * gap**2)]


def remove_small(mask: Any, least: int) -> Any:
    labels, _ = ndimage.label(mask)
    keep = np.bincount(labels.ravel()) >= least
    keep[0] = False
    return keep[labels]


def largest_component(mask: Any) -> Any:
    labels, _ = ndimage.label(mask)
    return labels == np.bincount(labels.ravel())[1:].argmax() + 1


def count_cells(image: Any) -> Results:
    """Finds the nuclei in a fluorescence image, and measures each."""
    smooth = ndimage.gaussian_filter(image.astype(np.float32), 2)
    mask = ndimage.binary_fill_holes(smooth > otsu(smooth))
    mask = remove_small(ndimage.binary_opening(mask, iterations=2), 60)
    labels, count = ndimage.label(mask)
    index = np.arange(1, count + 1)
    return {
        "count": count,
        "area": ndimage.sum_labels(mask, labels, index),
        "mean": ndimage.mean(image, labels, index) - np.median(image[~mask]),
        "spread": ndimage.standard_deviation(image, labels, index),
        "peak": ndimage.maximum(image, labels, index),
        "centre": np.array(ndimage.center_of_mass(image, labels, index)),
    }


def split_touching(image: Any) -> Results:
    """Seeds each grain at the peaks of the distance map, and gives each pixel its nearest seed."""
    mask = ndimage.median_filter(image, 3) > otsu(image)
    mask = ndimage.binary_fill_holes(mask)
    distance = ndimage.distance_transform_edt(mask)
    peaks = (distance == ndimage.maximum_filter(distance, 11)) & (distance > 5)
    seeds, count = ndimage.label(ndimage.binary_dilation(peaks, iterations=2))
    rows, columns = ndimage.distance_transform_edt(
        seeds == 0, return_distances=False, return_indices=True
    )
    grains = np.where(mask, seeds[rows, columns], 0)
    diameters = 2 * np.sqrt(np.bincount(grains.ravel())[1:] / np.pi)
    return {
        "count": count,
        "clumps": ndimage.label(mask)[1],
        "diameters": diameters,
        "percentiles": np.percentile(diameters, [10, 50, 90]),
    }


def shape_features(image: Any) -> Results:
    """Loops over each object's crop for its shape and texture."""
    labels, _ = ndimage.label(ndimage.uniform_filter(image.astype(np.float32), 5) > otsu(image))
    table = []
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        inside, crop = labels[box] == number, image[box].astype(np.float32)
        area = inside.sum()
        if area < 60:
            continue
        filled = ndimage.binary_fill_holes(inside)
        outline = filled & ~ndimage.binary_erosion(filled)
        radius = ndimage.distance_transform_edt(np.pad(filled, 1)).max()
        minor, major = np.linalg.eigvalsh(np.cov(np.nonzero(inside)))
        texture = ndimage.gaussian_gradient_magnitude(crop, 1)[inside].mean()
        elongation = np.sqrt(major / minor)
        table.append([area, outline.sum(), radius, elongation, crop[inside].mean(), texture])
    return {"features": np.array(table)}


def prepare_scan(scan: Any, spacing: tuple[float, ...] = (1.6, 0.9, 0.9)) -> Results:
    """Resamples a head scan to 1 mm, crops it to the head and normalises it, as for a network."""
    volume = ndimage.zoom(scan.astype(np.float32), spacing, order=1, mode="nearest")
    head = ndimage.binary_fill_holes(largest_component(volume > 0.5 * volume.mean()))
    (box,) = ndimage.find_objects(head.astype(np.uint8))
    volume, head = volume[box], head[box]
    low, high = np.percentile(volume[head], [0.5, 99.5])
    volume = np.clip(volume, low, high)
    tissue = volume[head]
    return {"volume": np.where(head, (volume - tissue.mean()) / tissue.std(), 0)}


def surface_distances(
    truth: Any, guess: Any, spacing: tuple[float, ...] = (2.5, 0.7, 0.7)
) -> Results:
    """Scores a segmentation by its overlap, and by the distances between the two surfaces."""
    guess = largest_component(guess)
    edge, other = truth ^ ndimage.binary_erosion(truth), guess ^ ndimage.binary_erosion(guess)
    there = ndimage.distance_transform_edt(~edge, sampling=spacing)[other]
    back = ndimage.distance_transform_edt(~other, sampling=spacing)[edge]
    both = np.concatenate([there, back])
    return {
        "dice": 2 * (truth & guess).sum() / (truth.sum() + guess.sum()),
        "hausdorff": both.max(),
        "hausdorff 95": np.percentile(both, 95),
        "mean distance": (there.mean() + back.mean()) / 2,
        "surface dice": (both <= 2).mean(),
    }


def augment(image: Any, labels: Any, noise: Any, alpha: float = 300, sigma: float = 12) -> Results:
    """Deforms an image and its labels by smoothed noise, and changes the contrast."""
    dy, dx = (alpha * ndimage.gaussian_filter(field, sigma) for field in noise)
    y, x = np.meshgrid(np.arange(image.shape[0]), np.arange(image.shape[1]), indexing="ij")
    points = [y + dy, x + dx]
    warped = ndimage.map_coordinates(image.astype(np.float32), points, order=3, mode="reflect")
    moved = ndimage.map_coordinates(labels, points, order=0, mode="reflect")
    low, high = np.percentile(warped, [1, 99])
    return {
        "image": np.clip((warped - low) / (high - low), 0, 1) ** 1.2,
        "labels": moved,
        "class sizes": np.bincount(moved.ravel(), minlength=3),
    }


def register(fixed: Any, moving: Any) -> Results:
    """Finds a rotation and a shift by Gauss-Newton steps on a pyramid, and scores the match."""

    def warp(image: Any, angle: Any, shift: Any) -> Any:
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        centre = np.array(image.shape) / 2
        offset = centre - turn @ centre + shift
        return ndimage.affine_transform(image, turn, offset, order=1, mode="nearest")

    angle, shift = 0.0, np.zeros(2)
    for step in 8, 4, 2:
        target = ndimage.gaussian_filter(fixed, step / 2)[::step, ::step]
        source = ndimage.gaussian_filter(moving, step / 2)[::step, ::step]
        gy, gx = ndimage.sobel(target, 0) / 8, ndimage.sobel(target, 1) / 8
        y, x = np.ogrid[: target.shape[0], : target.shape[1]]
        spin = gx * (y - target.shape[0] / 2) - gy * (x - target.shape[1] / 2)
        jacobian = np.stack([spin.ravel(), gy.ravel(), gx.ravel()])
        hessian = jacobian @ jacobian.T
        for _ in range(6):
            error = target - warp(source, angle, shift / step)
            update = np.linalg.solve(hessian, jacobian @ error.ravel())
            angle, shift = angle + update[0], shift + step * update[1:]
    aligned = warp(moving, angle, shift)
    return {
        "degrees": np.degrees(angle),
        "shift": shift,
        "correlation": np.corrcoef(fixed.ravel(), aligned.ravel())[0, 1],
    }


def terrain(heights: Any, cell: float = 30, sea_level: float = 150) -> Results:
    """Maps slopes, shading and ridges, and finds the land that a rise of the sea would flood."""
    ground = ndimage.gaussian_filter(heights, 1)
    north, east = ndimage.sobel(ground, 0) / (8 * cell), ndimage.sobel(ground, 1) / (8 * cell)
    slope, aspect = np.arctan(np.hypot(north, east)), np.arctan2(north, -east)
    sun, azimuth = np.radians(45), np.radians(135)
    shade = np.cos(sun) * np.cos(slope) + np.sin(sun) * np.sin(slope) * np.cos(azimuth - aspect)
    ridges = ground - ndimage.uniform_filter(ground, 25) > 4
    sea = largest_component(heights < sea_level)
    flooded = ndimage.binary_propagation(sea, mask=heights < sea_level + 20) & ~sea
    coast = ndimage.distance_transform_edt(~sea, sampling=cell)
    return {
        "hillshade": 255 * np.clip(shade, 0, 1),
        "slope classes": np.histogram(np.degrees(slope[~sea]), [0, 2, 5, 10, 20, 90])[0],
        "ridge share": ridges.mean(),
        "flooded km2": flooded.sum() * cell**2 / 1e6,
        "reach of the flood": coast[flooded].max(),
    }


def porosity(ct: Any) -> Results:
    """Measures the pores of a rock, and the share of them that joins its top to its bottom."""
    smooth = ndimage.gaussian_filter(ct.astype(np.float32), 1)
    pores = remove_small(smooth < otsu(smooth), 27)
    labels, count = ndimage.label(pores, np.ones((3, 3, 3)))
    through = np.intersect1d(labels[0], labels[-1])
    radii = ndimage.distance_transform_edt(pores)
    return {
        "porosity": pores.mean(),
        "profile": pores.mean(axis=(1, 2)),
        "pores": count,
        "connected porosity": np.isin(labels, through[through > 0]).mean(),
        "surface": (pores & ~ndimage.binary_erosion(pores)).sum(),
        "mean radius": radii[pores].mean(),
        "radii": np.histogram(radii[pores], bins=10, range=(0, 10))[0],
    }


def photometry(frame: Any) -> Results:
    """Subtracts the sky from a frame, detects its stars, and finds their places and magnitudes."""
    clipped = frame.ravel()
    for _ in range(3):
        level, noise = np.median(clipped), clipped.std()
        clipped = clipped[np.abs(clipped - level) < 3 * noise]
    sky = ndimage.uniform_filter(np.where(frame < level + 3 * noise, frame, level), 101)
    signal = frame - sky
    matched = ndimage.gaussian_filter(signal, 1.5)
    sigma = 1.4826 * np.median(np.abs(matched - np.median(matched)))
    found = ndimage.binary_dilation(matched > 8 * sigma, iterations=2)
    labels, count = ndimage.label(found, np.ones((3, 3)))
    index = np.arange(1, count + 1)
    return {
        "count": count,
        "magnitude": 25 - 2.5 * np.log10(ndimage.sum_labels(signal, labels, index)),
        "peak": np.array(ndimage.maximum_position(matched, labels, index)),
        "centroid": np.array(ndimage.center_of_mass(signal, labels, index)),
    }


def spots_per_nucleus(nuclei: Any, probe: Any) -> Results:
    """Counts a probe's spots in each nucleus of a confocal stack, and finds how deep they lie."""
    smooth = ndimage.gaussian_filter(nuclei.astype(np.float32), (1, 2, 2))
    mask = remove_small(smooth > otsu(smooth), 100)
    labels, count = ndimage.label(mask)
    response = -ndimage.gaussian_laplace(probe.astype(np.float32), 1.2)
    peaks = (response == ndimage.maximum_filter(response, 3)) & (response > 6 * response.std())
    where = np.nonzero(peaks & mask)
    return {
        "spots": np.bincount(labels[where], minlength=count + 1)[1:],
        "stain": ndimage.mean(nuclei, labels, np.arange(1, count + 1)),
        "depth": ndimage.distance_transform_edt(mask, sampling=(2, 1, 1))[where].mean(),
    }


def find_cracks(photo: Any) -> Results:
    """Equalises a photograph of a surface, and traces its cracks with two thresholds."""
    shares = np.bincount(photo.ravel(), minlength=256).cumsum() / photo.size
    even = (255 * shares).astype(np.uint8)[photo]
    dark = ndimage.gaussian_filter(ndimage.black_tophat(even, 11).astype(np.float32), 1.5)
    weak, strong = np.percentile(dark, [95, 99])
    cracks = ndimage.binary_propagation(dark > strong, mask=dark > weak)
    cracks = remove_small(ndimage.binary_closing(cracks, np.ones((3, 3))), 100)
    labels, count = ndimage.label(cracks, np.ones((3, 3)))
    width = 2 * ndimage.distance_transform_edt(cracks)
    extents = [max(y.stop - y.start, x.stop - x.start) for y, x in ndimage.find_objects(labels)]
    return {
        "share": cracks.mean(),
        "contrast": photo[~cracks].mean() - photo[cracks].mean(),
        "widest": ndimage.maximum(width, labels, np.arange(1, count + 1)),
        "extents": np.array(extents),
    }
