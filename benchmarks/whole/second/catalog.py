"""This module lists the second set's programs, each with its inputs at two sizes."""

from benchmarks.whole.catalog import Program
from benchmarks.whole.second import analysis, engineering, inputs, nature

PROGRAMS = [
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
        analysis.photo_inpainting,
        inputs.photo_inpainting,
        full={"n": 256, "iterations": 300},
        small={"n": 64, "iterations": 20},
        is_array_program=True,
    ),
    Program(
        analysis.optimal_transport,
        inputs.optimal_transport,
        full={"n": 500, "m": 600, "max_iter": 2000},
        small={"n": 100, "m": 120, "max_iter": 15},
        is_array_program=True,
    ),
    # Searching the detector's bins in `np.interp` takes most of the time.
    Program(
        analysis.tomography,
        inputs.tomography,
        full={"bins": 512, "views": 360},
        small={"bins": 100, "views": 18},
    ),
    Program(
        analysis.reinsurance_losses,
        inputs.reinsurance_losses,
        full={"lines": 12, "years": 100_000},
        small={"lines": 4, "years": 10_000},
    ),
]
