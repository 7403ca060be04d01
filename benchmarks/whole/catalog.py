"""This module lists the whole programs, each with its inputs at two sizes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from benchmarks.whole import (
    dynamics,
    engineering,
    fluids,
    imaging,
    inputs,
    learning,
    linear_algebra,
    nature,
    particles,
    solvers,
    spectral,
    statistics,
)


@dataclass(frozen=True)
class Program:
    """A program is run as `function(*arguments(**size))`, where the size is `full` or `small`.

    The full size is the one to time. The small size takes at most about twenty steps and is for
    checking results.

    An array program spends more than half of its NumPy time, at the full size, in operations on
    whole real arrays of fixed shapes: elementwise work, slices, rolls, reductions and small
    filters. Time in FFTs, LAPACK, large BLAS products, complex numbers, sorting, scatters, random
    draws, lengths that depend on the data, slices that change each turn and single elements does
    not count towards that half. Each array program has a version for each peer.
    """

    function: Callable[..., object]
    arguments: Callable[..., tuple[object, ...]]
    full: Mapping[str, float]
    small: Mapping[str, float]
    is_array_program: bool = False

    @property
    def name(self) -> str:
        """Return the name of the program's function."""
        return self.function.__name__


PROGRAMS = [
    Program(
        fluids.cavity_flow,
        inputs.cavity_flow,
        full={"n": 129, "steps": 5000, "sweeps": 20},
        small={"n": 101, "steps": 4, "sweeps": 4},
        is_array_program=True,
    ),
    Program(
        fluids.shallow_water,
        inputs.shallow_water,
        full={"n": 160, "t_end": 80.0},
        small={"n": 100, "t_end": 0.8},
        is_array_program=True,
    ),
    Program(
        fluids.shock_tube,
        inputs.shock_tube,
        full={"cells": 8000, "t_end": 0.2},
        small={"cells": 10_000, "t_end": 0.0005},
        is_array_program=True,
    ),
    # Selecting the walls by their mask takes a tenth of the time.
    Program(
        fluids.lattice_boltzmann,
        inputs.lattice_boltzmann,
        full={"ny": 100, "nx": 300, "steps": 4000},
        small={"ny": 64, "nx": 160, "steps": 6},
        is_array_program=True,
    ),
    Program(
        dynamics.gray_scott,
        inputs.gray_scott,
        full={"n": 200, "steps": 4000},
        small={"n": 100, "steps": 20},
        is_array_program=True,
    ),
    Program(
        dynamics.maxwell_cavity,
        inputs.maxwell_cavity,
        full={"n": 200, "steps": 4000},
        small={"n": 100, "steps": 20},
        is_array_program=True,
    ),
    Program(
        dynamics.seismic_shot,
        inputs.seismic_shot,
        full={"nz": 400, "nx": 1400, "steps": 4000},
        small={"nz": 80, "nx": 128, "steps": 20},
        is_array_program=True,
    ),
    Program(
        dynamics.regional_epidemic,
        inputs.regional_epidemic,
        full={"towns": 1000, "steps": 3650},
        small={"towns": 10_000, "steps": 5},
        is_array_program=True,
    ),
    Program(
        solvers.capacitor_potential,
        inputs.capacitor_potential,
        full={"n": 150, "max_sweeps": 50_000},
        small={"n": 100, "max_sweeps": 20},
        is_array_program=True,
    ),
    Program(
        solvers.conjugate_gradient,
        inputs.conjugate_gradient,
        full={"n": 512, "max_iter": 2000},
        small={"n": 100, "max_iter": 20},
        is_array_program=True,
    ),
    Program(
        solvers.multigrid,
        inputs.multigrid,
        full={"levels": 10, "max_cycles": 30},
        small={"levels": 7, "max_cycles": 2},
        is_array_program=True,
    ),
    # The scatter along the links takes three quarters of the time.
    Program(
        solvers.pagerank,
        inputs.pagerank,
        full={"pages": 300_000, "max_iter": 200},
        small={"pages": 10_000, "max_iter": 10},
    ),
    Program(
        linear_algebra.gaussian_elimination,
        inputs.gaussian_elimination,
        full={"n": 2400, "sides": 8},
        small={"n": 20, "sides": 500},
    ),
    # The factorisation and the triangular solves take more than half of the time.
    Program(
        linear_algebra.gaussian_process,
        inputs.gaussian_process,
        full={"samples": 2000, "queries": 2500},
        small={"samples": 20, "queries": 600},
    ),
    Program(
        linear_algebra.gram_schmidt_fit,
        inputs.gram_schmidt_fit,
        full={"rows": 3000, "columns": 400},
        small={"rows": 800, "columns": 16},
    ),
    Program(
        linear_algebra.american_put,
        inputs.american_put,
        full={"nodes": 600, "steps": 1000},
        small={"nodes": 18, "steps": 4},
    ),
    Program(
        spectral.vortex_merger,
        inputs.vortex_merger,
        full={"n": 256, "steps": 2000},
        small={"n": 100, "steps": 4},
    ),
    Program(
        spectral.quantum_tunnelling,
        inputs.quantum_tunnelling,
        full={"points": 8192, "steps": 5000},
        small={"points": 10_240, "steps": 12},
    ),
    Program(
        spectral.mandelbrot,
        inputs.mandelbrot,
        full={"width": 1000, "height": 800, "max_iter": 100},
        small={"width": 128, "height": 96, "max_iter": 20},
    ),
    Program(
        spectral.welch_coherence,
        inputs.welch_coherence,
        full={"channels": 16, "samples": 1_500_000, "segment": 1024},
        small={"channels": 10, "samples": 6144, "segment": 1024},
    ),
    Program(
        particles.star_cluster,
        inputs.star_cluster,
        full={"stars": 480, "steps": 1000},
        small={"stars": 100, "steps": 10},
        is_array_program=True,
    ),
    # Scatters, gathers and FFTs take a third of the time, and elementwise work the rest.
    Program(
        particles.landau_damping,
        inputs.landau_damping,
        full={"particles": 100_000, "steps": 400},
        small={"particles": 10_000, "steps": 12},
        is_array_program=True,
    ),
    Program(
        particles.smoke_plume,
        inputs.smoke_plume,
        full={"particles": 30_000, "steps": 1200},
        small={"particles": 10_000, "steps": 10},
    ),
    # Matrix products and LAPACK take two thirds of the time.
    Program(
        statistics.principal_components,
        inputs.principal_components,
        full={"rows": 40_000, "columns": 400},
        small={"rows": 500, "columns": 30},
    ),
    Program(
        statistics.series_features,
        inputs.series_features,
        full={"count": 600, "samples": 5000},
        small={"count": 4, "samples": 10_000},
    ),
    Program(
        statistics.bootstrap_gini,
        inputs.bootstrap_gini,
        full={"households": 50_000, "resamples": 2000},
        small={"households": 10_000, "resamples": 16},
    ),
    Program(
        statistics.time_warping,
        inputs.time_warping,
        full={"n": 900, "m": 1000},
        small={"n": 12, "m": 16},
    ),
    # The table of distances takes three quarters of the time.
    Program(
        learning.k_means,
        inputs.k_means,
        full={"points": 50_000, "k": 12, "max_iter": 100},
        small={"points": 2500, "k": 4, "max_iter": 5},
        is_array_program=True,
    ),
    Program(
        learning.train_classifier,
        inputs.train_classifier,
        full={"rows": 12_800, "epochs": 25},
        small={"rows": 512, "epochs": 2},
    ),
    # Products and maxima of slices that change each turn take two thirds of the time.
    Program(
        learning.convolutional_network,
        inputs.convolutional_network,
        full={"count": 2000, "side": 32, "size": 5},
        small={"count": 48, "side": 10, "size": 3},
    ),
    Program(
        imaging.richardson_lucy,
        inputs.richardson_lucy,
        full={"n": 512, "iterations": 100},
        small={"n": 100, "iterations": 12},
    ),
    Program(
        imaging.optical_flow,
        inputs.optical_flow,
        full={"n": 320, "iterations": 500},
        small={"n": 100, "iterations": 15},
        is_array_program=True,
    ),
    Program(
        nature.glacier_growth,
        inputs.glacier_growth,
        full={"n": 200, "periods": 25, "interval": 10.0},
        small={"n": 100, "periods": 4, "interval": 2.2},
        is_array_program=True,
    ),
    # The two loops over single cells take most of the time.
    Program(
        nature.river_erosion,
        inputs.river_erosion,
        full={"n": 128, "steps": 50},
        small={"n": 12, "steps": 3},
    ),
    Program(
        nature.neuron_firing,
        inputs.neuron_firing,
        full={"cells": 2000, "strongest": 30.0, "steps": 7500},
        small={"cells": 10_000, "strongest": 300.0, "steps": 20},
        is_array_program=True,
    ),
    Program(
        engineering.laser_weld,
        inputs.laser_weld,
        full={"nz": 24, "ny": 64, "nx": 128, "power": 350.0, "steps": 2000},
        small={"nz": 10, "ny": 32, "nx": 26, "power": 1000.0, "steps": 20},
        is_array_program=True,
    ),
    # The sparse solves take most of the time.
    Program(
        engineering.beam_layout,
        inputs.beam_layout,
        full={"ny": 50, "nx": 150, "max_iter": 50},
        small={"ny": 20, "nx": 60, "max_iter": 3},
    ),
    Program(
        engineering.aircraft_track,
        inputs.aircraft_track,
        full={"echoes": 14_400},
        small={"echoes": 20},
    ),
    Program(
        imaging.photo_inpainting,
        inputs.photo_inpainting,
        full={"n": 256, "iterations": 300},
        small={"n": 64, "iterations": 20},
        is_array_program=True,
    ),
    Program(
        solvers.optimal_transport,
        inputs.optimal_transport,
        full={"n": 500, "m": 600, "max_iter": 2000},
        small={"n": 100, "m": 120, "max_iter": 15},
        is_array_program=True,
    ),
    # Searching the detector's bins in `np.interp` takes most of the time.
    Program(
        imaging.tomography,
        inputs.tomography,
        full={"bins": 512, "views": 360},
        small={"bins": 100, "views": 18},
    ),
    Program(
        statistics.reinsurance_losses,
        inputs.reinsurance_losses,
        full={"lines": 12, "years": 100_000},
        small={"lines": 4, "years": 10_000},
    ),
]
