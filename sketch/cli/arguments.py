"""The command line's grammar."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from sketch.cli import machine, models
from sketch.cli.reply import Reply
from sketch.errors import SketchError
from sketch.ir.graph import Shape
from sketch.recording import TARGET_NAMES
from sketch.version import __version__


class UsageError(SketchError):
    """The command line does not parse."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


class _CommandParser(_Parser):
    """Lets options stand between a command's files, which argparse by default does not."""

    _intermixing = False

    def parse_known_args(self, args=None, namespace=None):  # type: ignore[no-untyped-def]
        if self._intermixing:
            return super().parse_known_args(args, namespace)
        self._intermixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._intermixing = False


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="sketch", description="Compile ONNX models to fast, readable C.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"sketch {__version__}")
    _add_json(parser)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_CommandParser)

    def add(name: str, command: Callable[[argparse.Namespace], Reply]) -> argparse.ArgumentParser:
        summary = command.__doc__
        child = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        child.set_defaults(command=command)
        _add_json(child)
        return child

    _add_model(add("validate", models.validate))

    explain = _add_compile(add("explain", models.explain))
    explain.add_argument("--detail", action="store_true", help="show the program after each pass")
    explain.add_argument("--report", type=Path, metavar="PAGE.html", help="also write it as a page")

    emit = _add_compile(add("emit", models.emit))
    emit.add_argument("-o", "--output", type=Path, metavar="FILE.c", help="default: print it")

    run = _add_arrays(_add_compile(add("run", models.run)))
    run.add_argument("-o", "--output", type=Path, metavar="FILE", help=".npy, or .npz for several")

    bench = _add_arrays(_add_compile(add("bench", models.bench)))
    bench.add_argument("--seconds", type=_seconds, default=1.0, help="how long to run (default: 1)")
    bench.add_argument("--profile", action="store_true", help="also time each kernel")

    export = _add_compile(add("export", models.export))
    export.add_argument("folder", nargs="?", type=Path, help="where to write; it may exist")
    export.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help="the same, as an option"
    )
    export.add_argument("--name", help="of the C function and files (default: the model's)")
    export.add_argument("--extension", action="store_true", help="build a Python module instead")

    add("info", machine.info)
    add("cache", machine.clear_cache).add_argument("action", choices=["clear"])
    return parser


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    form, use = (
        "NAME=1,3,224,224",
        "fix an input's open lengths or its batch; repeat it for each input",
    )
    parser.add_argument(
        "--shape", type=_named_shape, action="append", default=[], metavar=form, help=use
    )


def _add_compile(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    _add_model(parser)
    parser.add_argument("--target", choices=TARGET_NAMES, help="default: the best for this CPU")
    parser.add_argument("--device", help="for opencl, part of its name (default: the first GPU)")
    parser.add_argument("--threads", type=int, help="default: the cores this process may use")
    parser.add_argument("--no-fuse", dest="fuse", action="store_false", help="a kernel for each op")
    parser.add_argument("--tune", action="store_true", help="time the schedules and keep the best")
    return parser


def _add_arrays(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    use = "a .npy file for each input, in order or as NAME=FILE.npy, or a .npz file of them all"
    parser.add_argument("arrays", nargs="*", default=[], metavar="INPUT", help=use)
    parser.add_argument(
        "-i", "--input", action="append", default=[], metavar="INPUT", help="the same, as an option"
    )
    parser.add_argument("--cast", action="store_true", help="convert arrays to the model's types")
    return parser


def _named_shape(word: str) -> tuple[str | None, Shape]:
    """A name may hold any character, so the shape is found from the right."""
    name, separator, lengths = word.rpartition("=" if "=" in word else ":")
    lengths = lengths.strip().strip("()[]").strip()
    parts = re.split(r"\s*[,xX\u00d7]\s*|\s+", lengths.removesuffix(",")) if lengths else []
    if not word or not all(re.fullmatch(r"[0-9]{1,18}", part) for part in parts):
        raise argparse.ArgumentTypeError(f"{word!r} is not a name and lengths, as x=1,3,224,224")
    return name if separator else None, tuple(map(int, parts))


def _seconds(word: str) -> float:
    try:
        seconds = float(word)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{word!r} is not a number of seconds")
    return seconds
