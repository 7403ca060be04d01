"""Runs compilers so that none outlives its use, and nor does anything that it starts."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sketch.errors import CompileError
from sketch.locks import no_fork

# Its input ends when this process does, however that comes about.
_KEEPER = ("/bin/sh", "-c", "read line; kill -s KILL 0")
_POLL_SECONDS = 0.001


class ProcessGroup:
    """`with ProcessGroup() as group:`. Whatever still runs at the end of the block is killed.

    Killing a compiler alone would leave its cc1, as and ld running.
    """

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._members: list[subprocess.Popen[bytes]] = []
        # Without a shell to keep the group, each process leads a group of its own.
        self._group = 0

    def __enter__(self) -> ProcessGroup:
        if os.path.exists(_KEEPER[0]):
            self._group = self.start(_KEEPER, stdin=subprocess.PIPE, env={}).pid
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._owner:
            return
        for leader in self._members[:1] if self._group else self._members:
            if leader.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(leader.pid, signal.SIGKILL)
        for member in self._members:
            member.communicate()

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Takes Popen's options. Output is dropped unless they give it a file."""
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        # A child forked meanwhile would hold the pipe that Popen waits on for as long as it lives.
        with no_fork:
            process = subprocess.Popen(command, process_group=self._group, **quiet | options)
            self._members.append(process)
        return process


def wait_for_any(processes: Sequence[subprocess.Popen[bytes]], seconds: float) -> None:
    """Returns once one of them has ended or the time is up. It may also return sooner."""
    with contextlib.ExitStack() as opened:
        try:
            endings = select.poll()
            for process in processes:
                descriptor = os.pidfd_open(process.pid)
                opened.callback(os.close, descriptor)
                endings.register(descriptor, select.POLLIN)
            endings.poll(seconds * 1000)
        except (AttributeError, OSError):
            # Only Linux can wait for a few processes without reaping the program's other children.
            time.sleep(_POLL_SECONDS)


def run(
    command: Sequence[str], env: dict[str, str], cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """`subprocess.run` with its output captured, in files: a fork can keep a pipe from ending."""
    with work_folder() as folder, ProcessGroup() as group:
        logs = folder / "output", folder / "errors"
        with logs[0].open("wb") as output, logs[1].open("wb") as errors:
            env = env | {"TMPDIR": str(folder)}
            status = group.start(command, stdout=output, stderr=errors, env=env, cwd=cwd).wait()
        printed = (log.read_text(errors="replace") for log in logs)
        return subprocess.CompletedProcess(command, status, *printed)


@contextlib.contextmanager
def work_folder() -> Iterator[Path]:
    """A temporary folder. Running out of room in it is a CompileError."""
    owner = os.getpid()
    try:
        # Not a TemporaryDirectory, which a forked child deletes when it exits.
        with no_fork:
            folder = tempfile.mkdtemp(prefix="sketch-")
        try:
            yield Path(folder)
        finally:
            if os.getpid() == owner:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise CompileError(
            f"cannot compile in the temporary folder ({error}); "
            "set TMPDIR to a writable folder with free space"
        ) from error
