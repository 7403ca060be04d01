"""This module finds the sets of whole programs.

A set is a package with three modules. `catalog` lists its `PROGRAMS`. `with_jax` and `with_numba`
each have a function for every array program, with that program's name, arguments and results.
"""

import importlib
import importlib.util

from benchmarks.whole.catalog import Program

PACKAGES = {"first": "benchmarks.whole", "second": "benchmarks.whole.second"}


def present() -> list[str]:
    """Return the names of the sets that this checkout has."""
    return [name for name, package in PACKAGES.items() if importlib.util.find_spec(package)]


def programs(name: str) -> list[Program]:
    """Return the programs of one set."""
    return importlib.import_module(f"{PACKAGES[name]}.catalog").PROGRAMS
