"""Ctrl-C and forks that arrive while a compile is under way."""

import os
import signal
import textwrap
import time

import psutil
import pytest

from sketch.locks import ForkSafeLock
from tests import scripts
from tests.handmade import run_python, start_python


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("interruption", "action"),
    [
        (signal.SIGINT, "Executable(reverser(), 1)"),
        (signal.SIGINT, "host.resolve_target(None), str(host.find_compiler())"),
        (signal.SIGINT, "in_background(Executable, reverser(), 1); time.sleep(600)"),
        (signal.SIGKILL, "Executable(reverser(), 1)"),
    ],
    ids=["compiling", "asking", "in a thread", "killed"],
)
def test_nothing_that_a_compiler_started_is_left(
    folder, tmp_path, wrap_compiler, interruption, action
):
    started = tmp_path / "started"
    # A shell's background jobs ignore SIGINT.
    wrap_compiler(f"sh -c 'sleep 100 & echo $$ $! >> \"{started}\"; wait'")
    process = start_python(f"""
        import signal
        from sketch.native import host
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def in_background(function, *arguments):
            threading.Thread(target=function, args=arguments, daemon=True).start()
        {action}
    """)
    wait_until(lambda: started.exists() and started.read_text())
    process.send_signal(interruption)
    process.communicate(timeout=60)
    wait_until(lambda: not any(is_running(int(pid)) for pid in started.read_text().split()))


def test_a_child_that_exits_leaves_its_parents_compile_alone(folder, tmp_path, wrap_compiler):
    started, go = tmp_path / "started", tmp_path / "go"
    wrap_compiler(f"touch '{started}'; while [ ! -e '{go}' ]; do sleep 0.01; done")
    run_python(f"""
        results = []
        thread = threading.Thread(target=lambda: results.append(Executable(reverser(), 1)))
        thread.start()
        while not os.path.exists({str(started)!r}):
            time.sleep(0.01)
        if not (child := os.fork()):
            sys.exit()
        os.waitpid(child, 0)
        open({str(go)!r}, "w").close()
        thread.join()
        check(results[0])
    """)


@pytest.mark.parametrize(
    "place",
    [
        "sketch.cpu.schedule.geometry.OutputPhase",
        pytest.param("tempfile._get_default_tempdir", marks=pytest.mark.slow),
        pytest.param("sketch.dask.tasks.workload_of", marks=pytest.mark.slow),
        pytest.param("subprocess._fork_exec", marks=pytest.mark.slow),
        pytest.param("sketch.native.cache.replace_file", marks=pytest.mark.slow),
        pytest.param("ctypes._dlopen", marks=pytest.mark.slow),
    ],
)
def test_a_fork_in_the_middle_of_a_first_call(place, folder):
    """Another thread is held up at `place`, under whatever locks it has there."""
    run_python(f"""
        import importlib, signal, tempfile
        import sketch as sk, sketch.workload

        def call():
            x = np.arange(6.0)
            pool = sk.jit(sk.Pool1d("max", 2), layout="W")
            if "dask" in {place!r}:
                return sk.dask.apply(pool, x).compute(scheduler="synchronous").tolist()
            return pool(x).tolist()

        module, _, name = {place!r}.rpartition(".")
        module, inside = importlib.import_module(module), threading.Event()
        real = getattr(module, name)

        def held_up(*arguments, **keywords):
            if not inside.is_set():
                inside.set()
                time.sleep(0.2)
            return real(*arguments, **keywords)

        setattr(module, name, held_up)
        tempfile.tempdir = None
        thread = threading.Thread(target=call)
        thread.start()
        assert inside.wait(60)
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(call() != [1, 3, 5])
        assert os.waitpid(child, 0)[1] == 0
        thread.join()
    """)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_lock_that_the_forking_thread_holds_can_be_released_in_the_child():
    lock, child, status = ForkSafeLock(), None, 1
    try:
        with lock, lock:
            child = os.fork()
        status = 0
    finally:
        if child == 0:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("module", ["sketch.workload", "jinja2"])
def test_a_fork_waits_for_the_imports_of_a_first_call(tmp_path, module, monkeypatch):
    # With its plan in the cache, a call would not import the compiler.
    monkeypatch.setenv("SKETCH_CACHE_DIR", str(tmp_path / "empty-cache"))
    program = f"""
        import os, signal, sys, threading, time
        import numpy as np, sketch as sk
        inside = threading.Event()

        def hold_up(event, details):
            path = {module.replace(".", "/")!r}
            if event == "exec" and path in details[0].co_filename and not inside.is_set():
                inside.set()
                time.sleep(0.2)

        def call():
            return sk.jit(lambda x: x + 1)(np.ones(1))[0]

        sys.addaudithook(hold_up)
        thread = threading.Thread(target=call)
        thread.start()
        assert inside.wait(60)
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(int(call() != 2))
        assert os.waitpid(child, 0)[1] == 0
        thread.join()
    """
    scripts.run_python("-c", textwrap.dedent(program), folder=tmp_path)


def test_a_compile_and_its_calls_use_none_of_cffis_locks():
    """Only its Python half has any, and a fork could leave them held."""
    run_python("import sketch.workload")
    run_python("""
        import sketch as sk
        x = np.ones(3)
        workload = sk.jit(lambda x: x * np.arange(3)).workload(x)
        workload(x), workload(x, out=x), workload.time_steps(x, repeats=1)
        assert not {"cffi", "pycparser"} & set(sys.modules)
    """)


def test_nothing_imported_while_a_fork_waits_takes_a_lock_of_its_own_before_a_fork():
    """As `logging` does. The fork would hold that lock, and the import would wait for it."""
    run_python("""
        import sketch as sk
        from sketch.locks import no_fork
        register, hooks = os.register_at_fork, []

        def watched(**given):
            if "before" in given and no_fork._is_owned():
                hooks.append(given["before"])
            register(**given)

        assert "logging" not in sys.modules
        os.register_at_fork = watched
        sk.from_onnx, sk.jit(lambda x: x + 1)(np.ones(3))
        assert not hooks, hooks
    """)
