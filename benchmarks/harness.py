"""Checks each engine on a row, then times them all in interleaved rounds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from benchmarks import reference
from benchmarks.engines import Case
from benchmarks.filters.rows import FilterRow
from benchmarks.models import Model
from benchmarks.programs.rows import ProgramRow
from benchmarks.settings import LIMITS, NETWORK_PEERS, OURS
from benchmarks.worker import EngineError, Worker

Record = dict[str, Any]
# Rows that are a Python function, and know their own peers and answer.
_Written = FilterRow | ProgramRow

# Seconds that an engine is timed for in one round.
_ROW_SECONDS, _MODEL_SECONDS = 0.03, 0.2


class Harness(ExitStack):
    """Keeps one worker for each engine until it is closed."""

    def __init__(
        self, engines: Sequence[str], target: str | None, rounds: int, check: bool = True
    ) -> None:
        super().__init__()
        self.engines, self.target, self.rounds, self.check = engines, target, rounds, check
        self.workers: dict[str, Worker] = {}

    def worker(self, engine: str) -> Worker:
        if engine not in self.workers or not self.workers[engine].alive:
            # Inductor's own pool of compiling processes would outlive a stop.
            worker = Worker(engine, self.target, TORCHINDUCTOR_COMPILE_THREADS="1")
            self.workers[engine] = self.enter_context(worker)
        return self.workers[engine]

    def engines_for(self, case: Case) -> list[str]:
        if isinstance(case, Model):
            able = ["onnxruntime", "openvino"]
        elif isinstance(case, _Written):
            able = [*case.peers, "floor"]
            if self.target == "opencl":
                # Under torch.compile, a NumPy program runs on the CPU.
                able = [*able, "cupy"] if isinstance(case, FilterRow) else ["floor"]
        else:
            able = [*NETWORK_PEERS, "floor", *["peak"] * bool(case.multiply_adds)]
        return [engine for engine in self.engines if engine in (*OURS, *able)]

    def measure(self, case: Case) -> Record:
        """An engine's time is the median call of its best round, in µs."""
        record: Record = {"group": case.group, "label": case.label, "work": case.description}
        rounds: dict[str, list[float]] = {engine: [] for engine in self.engines_for(case)}
        errors: dict[str, str] = {}

        @contextmanager
        def dropping_on_failure(engine: str) -> Iterator[None]:
            try:
                yield
            except (EngineError, ValueError) as error:
                errors[engine] = str(error)
                del rounds[engine]

        def for_each_engine(action: Callable[[str, Worker], None], shift: int = 0) -> None:
            order = list(rounds)
            for index in range(len(order)):
                engine = order[(index + shift) % len(order)]
                with dropping_on_failure(engine):
                    action(engine, self.workers[engine])

        def prepared(engine: str, worker: Worker) -> None:
            facts = worker.finish()
            if engine == "sketch":
                record.update(facts)

        def checked(engine: str, worker: Worker) -> None:
            worker.ask("choose")
            if wanted is None or engine in LIMITS:
                return
            if isinstance(case, _Written):
                case.check(worker.ask("result"), wanted, is_peer=engine not in OURS)
            else:
                is_quantized = case.group == "quantized"
                reference.check(worker.ask("result"), wanted, case.result_dtype, is_quantized)

        def timed(engine: str, worker: Worker) -> None:
            seconds = _MODEL_SECONDS if isinstance(case, Model) else _ROW_SECONDS
            rounds[engine].append(worker.ask("time", seconds))

        # A model's first result also exports it, which must come before any engine loads it.
        wanted = case.expected() if isinstance(case, Model) else None
        for engine in rounds:
            self.worker(engine).start("prepare", case)
        if self.check and not isinstance(case, Model):
            wanted = case.expected() if isinstance(case, _Written) else reference.expected(case)
        for_each_engine(prepared)
        for_each_engine(checked)
        for shift in range(self.rounds):
            for_each_engine(timed, shift)
        times = {engine: min(each) for engine, each in rounds.items() if each}
        return record | {"times": times, "errors": errors}
