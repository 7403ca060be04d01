"""These are the array programs as Numba loops, with the same arguments and results."""

from benchmarks.whole.with_numba.dynamics import (
    gray_scott,
    maxwell_cavity,
    regional_epidemic,
    seismic_shot,
)
from benchmarks.whole.with_numba.engineering import laser_weld
from benchmarks.whole.with_numba.fluids import (
    cavity_flow,
    lattice_boltzmann,
    shallow_water,
    shock_tube,
)
from benchmarks.whole.with_numba.imaging import optical_flow, photo_inpainting
from benchmarks.whole.with_numba.learning import k_means
from benchmarks.whole.with_numba.nature import glacier_growth, neuron_firing
from benchmarks.whole.with_numba.particles import landau_damping, star_cluster
from benchmarks.whole.with_numba.solvers import (
    capacitor_potential,
    conjugate_gradient,
    multigrid,
    optimal_transport,
)

__all__ = [
    "capacitor_potential",
    "cavity_flow",
    "conjugate_gradient",
    "glacier_growth",
    "gray_scott",
    "k_means",
    "landau_damping",
    "laser_weld",
    "lattice_boltzmann",
    "maxwell_cavity",
    "multigrid",
    "neuron_firing",
    "optical_flow",
    "optimal_transport",
    "photo_inpainting",
    "regional_epidemic",
    "seismic_shot",
    "shallow_water",
    "shock_tube",
    "star_cluster",
]
