"""The `sketch` command."""

import io
import json
import os
import sys
from collections.abc import Sequence

from sketch.cli.arguments import UsageError, build_parser
from sketch.cli.reply import Reply, one_line
from sketch.errors import SketchError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for a refusal or failure, 2 for a wrong command line."""
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A tensor's name may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json, status = "--json" in words, 1
    try:
        arguments = build_parser().parse_args(words)
        reply: Reply = arguments.command(arguments)
    except UsageError as error:
        reply, status = Reply(error=str(error)), 2
    except SketchError as error:
        reply = Reply(error=str(error))
    except OSError as error:
        problem = f"{error.filename!r}: {error.strerror}" if error.filename else str(error)
        reply = Reply(error=problem)
    except MemoryError:
        reply = Reply(error="out of memory; try smaller shapes")
    except KeyboardInterrupt:
        reply, status = Reply(error="interrupted"), 130
    try:
        _show(reply, as_json)
    except OSError as error:
        # Python would try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that has had enough, such as `head`, is no failure.
        if not isinstance(error, BrokenPipeError):
            reply = Reply(error=f"cannot write the output: {error.strerror}")
    if reply.error is None:
        return 0
    print(f"sketch: {one_line(reply.error)}", file=sys.stderr)
    return status


def _show(reply: Reply, as_json: bool) -> None:
    if as_json:
        error = {} if reply.error is None else {"error": one_line(reply.error)}
        print(json.dumps({**reply.data, **error}, indent=2), flush=True)
    elif reply.text:
        print(reply.text.rstrip("\n"), flush=True)
