"""The base class of the values that `print` shows as a program."""

import importlib


class Printable:
    """A value whose `str` is a few readable lines, which `printing/` writes."""

    __slots__ = ()

    def __str__(self) -> str:
        # The printers import the classes that they print, and a compile has no need of them.
        return str(importlib.import_module("sketch.ir.printing.values").text_of(self))
