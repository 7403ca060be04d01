"""This module lists the second set's programs, each with its inputs at two sizes."""

from benchmarks.whole.catalog import Program
from benchmarks.whole.second import economics, environment, genetics, inputs, materials, reliability

PROGRAMS = [
    Program(
        materials.dendrite_growth,
        inputs.dendrite_growth,
        full={"n": 220, "steps": 1800, "every": 100},
        small={"n": 100, "steps": 20, "every": 5},
        is_array_program=True,
    ),
    Program(
        materials.skyrmion_drift,
        inputs.skyrmion_drift,
        full={"ny": 64, "nx": 256, "duration": 250.0, "samples": 25},
        small={"ny": 40, "nx": 128, "duration": 0.9, "samples": 3},
        is_array_program=True,
    ),
    # Inverses and products of complex matrices take most of the time.
    Program(
        materials.nanowire_conductance,
        inputs.nanowire_conductance,
        full={"length": 400, "width": 30, "energies": 240},
        small={"length": 6, "width": 24, "energies": 2},
    ),
    Program(
        environment.wildfire_spread,
        inputs.wildfire_spread,
        full={"n": 256, "periods": 8, "period": 20.0},
        small={"n": 100, "periods": 3, "period": 2.0},
        is_array_program=True,
    ),
    Program(
        environment.catchment_calibration,
        inputs.catchment_calibration,
        full={"sets": 10_000, "days": 3652},
        small={"sets": 10_000, "days": 20},
        is_array_program=True,
    ),
    # SciPy's integrator and its calls for the rates of a dozen species take all of the time.
    Program(
        environment.ozone_isopleths,
        inputs.ozone_isopleths,
        full={"levels": 5, "minutes": 720.0},
        small={"levels": 1, "minutes": 0.1},
    ),
    Program(
        economics.sovereign_default,
        inputs.sovereign_default,
        full={"states": 21, "points": 151, "max_iter": 2000},
        small={"states": 7, "points": 41, "max_iter": 15},
        is_array_program=True,
    ),
    # Building and factorising the sparse Jacobians take most of the time.
    Program(
        reliability.grid_contingencies,
        inputs.grid_contingencies,
        full={"buses": 1000, "outages": 25},
        small={"buses": 60, "outages": 3},
    ),
    # The counting of cycles, the FFTs and complex numbers take most of the time.
    Program(
        reliability.tower_fatigue,
        inputs.tower_fatigue,
        full={"states": 24, "samples": 345_600},
        small={"states": 3, "samples": 160},
    ),
    # Work on a matrix that shrinks each turn takes most of the time.
    Program(
        genetics.neighbour_joining,
        inputs.neighbour_joining,
        full={"species": 800, "sites": 1500},
        small={"species": 16, "sites": 1000},
    ),
]
