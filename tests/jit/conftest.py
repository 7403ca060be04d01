import pytest

from sketch.tracing.tape.stream import Stream
from sketch.workload import Workload


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows with each workload that is planned."""
    made, original = [], Workload.__init__

    def counted(self, *arguments, **options):
        made.append(None)
        original(self, *arguments, **options)

    monkeypatch.setattr(Workload, "__init__", counted)
    return made


@pytest.fixture
def steps_recorded(monkeypatch):
    steps, append = [], Stream.append
    monkeypatch.setattr(Stream, "append", lambda *given: steps.append(None) or append(*given))
    return steps
