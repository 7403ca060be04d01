"""The pool, and how many threads it gets."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sketch.errors import ValidationError
from sketch.native import threads
from sketch.native.executable import Executable
from tests.handmade import (
    ROOT,
    floats,
    kernel,
    one_step,
    pipeline,
    pipeline_results,
    rendezvous,
    reverser,
    run_python,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc or affinity")


@pytest.mark.parametrize("tasks", [0, 1, 2, 7, 1000])
def test_every_task_runs_once(tasks):
    code = kernel("count", "((int32_t *)buffers[0])[task]++;", tasks)
    program = one_step(code, {}, {"counts": ((tasks + 1,), "int32")})
    for count in 1, 2, 3, 8:
        run, counts = Executable(program, count), np.zeros(tasks + 1, "int32")
        for _ in range(200):
            run(out=counts)
        assert counts.tolist() == [200] * tasks + [0]


@pytest.mark.parametrize("count", [2, 5])
def test_workers_take_part_and_keep_their_ranges(count):
    run = Executable(rendezvous(count), count)
    first = run()
    assert len(set(first[:, 0])) == count
    assert len(set(first[:, 1])) == count
    assert not (first[:, 1] % 64).any()
    np.testing.assert_array_equal(run()[:, :2], first[:, :2])


def test_a_workload_uses_no_more_threads_than_it_asked_for():
    Executable(rendezvous(4), 4)()
    body = """
        for (volatile int i = 0; i < 20000; i++) {}
        ((uint64_t *)buffers[0])[task] = (uintptr_t)pthread_self();"""
    code = kernel("who", body, 500, preamble="#include <pthread.h>")
    program = one_step(code, {}, {"who": ((500,), "uint64")})
    assert len(set(Executable(program, 1)())) == 1
    assert len(set(Executable(program, 2)())) <= 2


def test_many_python_threads_share_one_workload():
    run = Executable(pipeline(), 3)

    def call_often(seed):
        a, b = floats((8, 1024), seed), floats((8, 1024), seed + 100)
        expected = pipeline_results(a, b)
        return all(np.array_equal(run(a, b), expected) for _ in range(150))

    with ThreadPoolExecutor(24) as pool:
        assert all(pool.map(call_often, range(24)))


def test_the_gil_is_released():
    run_python("""
        body = "volatile int8_t *flags = buffers[0]; flags[0] = 1; while (!flags[1]) {}"
        run = Executable(one_step(kernel("await_flag", body), {}, {"flags": ((2,), "int8")}), 1)
        flags = np.zeros(2, "int8")
        caller = threading.Thread(target=lambda: run(out=flags))
        caller.start()
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1
        caller.join()
    """)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="knows two CPUs")
def test_workers_follow_the_callers_rounding_mode():
    run_python("""
        import ctypes, platform
        upward = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
        run = Executable(rendezvous(3), 3)
        process = ctypes.CDLL(None)
        assert run()[:, 2].tolist() == [0, 0, 0]
        process.fesetround(upward)
        assert run()[:, 2].tolist() == [1, 1, 1]
        assert process.fegetround() == upward
        process.fesetround(0)
        assert run()[:, 2].tolist() == [0, 0, 0]
    """)


def test_fork_after_and_during_use():
    run_python("""
        run, meeting = Executable(pipeline(), 3), Executable(rendezvous(3), 3)
        a = floats((8, 1024))
        expected = pipeline_results(a, a)

        def fork_and_run():
            if (child := os.fork()) == 0:
                right = np.array_equal(run(a, a), expected) and len(set(meeting()[:, 0])) == 3
                check(Executable(reverser(), 2))
                os._exit(0 if right else 1)
            assert os.waitpid(child, 0)[1] == 0

        check(Executable(reverser(), 2))
        meeting()
        time.sleep(0.05)
        fork_and_run()

        def repeat(action):
            while busy:
                action()

        busy = True
        actions = lambda: run(a, a), lambda: Executable(reverser(), 2)
        others = [threading.Thread(target=repeat, args=[action]) for action in actions]
        for thread in others:
            thread.start()
        try:
            for _ in range(12):
                fork_and_run()
        finally:
            busy = False
        for thread in others:
            thread.join()
        assert np.array_equal(run(a, a), expected)
    """)


@pytest.mark.parametrize(
    "ending",
    [
        "time.sleep(0.05)",
        "run(a, a)",
        "threading.Thread(target=lambda: [run(a, a) and 0 for _ in iter(int, 1)], daemon=True)"
        ".start(); time.sleep(0.02)",
    ],
    ids=["asleep", "spinning", "working"],
)
def test_exit_is_clean_whatever_the_workers_are_doing(ending):
    script = f"run = Executable(pipeline(), 4); a = floats((8, 1024)); run(a, a); {ending}"
    assert run_python(script) == ""


@on_linux
def test_one_pool_that_sleeps_when_idle_and_that_small_jobs_bypass():
    run_python("""
        from pathlib import Path

        def workers():
            return [t for t in Path("/proc/self/task").iterdir() if t.name != str(os.getpid())]

        def states():
            lines = [line for t in workers() for line in (t / "status").read_text().splitlines()]
            return [line.split()[1] for line in lines if "State" in line or "ctxt" in line]

        small = Executable(reverser(tasks=1), 4)
        check(small)
        assert not workers()
        meeting = Executable(rendezvous(4), 4)
        meeting()
        check(Executable(reverser(), 3))
        assert len(workers()) == 3

        while True:
            asleep = states()
            time.sleep(0.05)
            if asleep.count("S") == 3 and states() == asleep:
                break
        check(small)
        time.sleep(0.3)
        assert states() == asleep
        assert len(set(meeting()[:, 0])) == 4
    """)


@on_linux
def test_workers_keep_off_the_callers_cpu_but_are_not_left_pinned():
    if len(allowed := os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    run_python(f"""
        meeting = Executable(rendezvous(2), 2)
        meeting()
        (worker,) = set(map(int, os.listdir("/proc/self/task"))) - {{os.getpid()}}
        os.sched_setaffinity(0, [{min(allowed)}])
        apart = 0
        for _ in range(40):
            # Put the worker beside the caller, and then free it without moving it.
            os.sched_setaffinity(worker, [{min(allowed)}])
            meeting()
            time.sleep(0.005)
            os.sched_setaffinity(worker, {allowed})
            cpus = meeting()[:, 3]
            apart += cpus[0] != cpus[1]
            assert os.sched_getaffinity(worker) == {allowed}
        assert apart > 20, apart
    """)


@on_linux
def test_workers_that_cannot_be_started_are_done_without():
    run_python("""
        import resource
        run, a = Executable(pipeline(), 8), floats((8, 1024))
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (4 << 20), resource.RLIM_INFINITY))
        assert np.array_equal(run(a, a), pipeline_results(a, a))
        assert len(os.listdir("/proc/self/task")) == 1
    """)


def test_a_worker_that_never_runs_holds_nobody_up():
    run_python("""
        # A signal handler that never returns stands in for a worker with no CPU.
        preamble = '''
            #include <pthread.h>
            #include <signal.h>
            #include <unistd.h>
            static volatile int frozen;
            static void freeze(int signal) { frozen = 1; for (;;) pause(); }'''
        body = '''
            signal(SIGFPE, freeze);
            pthread_kill(*(pthread_t *)buffers[0], SIGFPE);
            while (!frozen) usleep(1000);'''
        code = kernel("freeze_worker", body, preamble=preamble)
        freezer = Executable(one_step(code, {"who": ((), "uint64")}, {"y": ((), "int8")}), 1)
        freezer(Executable(rendezvous(2), 2)()[1, 0])
        run = Executable(reverser(), 2)
        for _ in range(100):
            check(run)
    """)


@pytest.mark.parametrize("sanitizers", ["thread", "address,undefined"])
@pytest.mark.slow
def test_the_pool_under_sanitizers(tmp_path, sanitizers):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-O1", "-g", "-pthread"]
    runtime, program = ROOT / "runtime", tmp_path / "stress"
    trial = subprocess.run(["gcc", *flags, "-xc", "-", "-o", program], input=b"int main() {}")
    if trial.returncode or subprocess.run([program]).returncode:
        pytest.skip(f"-fsanitize={sanitizers} does not work on this system")
    sources = [
        Path(__file__).with_name("pool_stress.c"),
        runtime / "thread_pool.c",
        runtime / "runner.c",
    ]
    command = ["gcc", *flags, "-Wall", "-Werror", "-I", runtime, *sources, "-o", program]
    subprocess.run(command, check=True)
    result = subprocess.run([program], capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stdout, result.stderr) == (0, "right\n", "")


@pytest.mark.parametrize("count", [0, -1, 1025, 1.5, "2", True, None])
def test_bad_thread_counts(count):
    with pytest.raises(ValidationError, match="threads="):
        Executable(reverser(), count)


def test_the_thread_setting(monkeypatch):
    monkeypatch.setenv("SKETCH_NUM_THREADS", " 7 ")
    assert threads.default_threads() == 7
    monkeypatch.setenv("SKETCH_NUM_THREADS", "")
    assert threads.default_threads() == threads.usable_cpus()
    for junk in "0", "-2", "many", "1.5", "99999":
        monkeypatch.setenv("SKETCH_NUM_THREADS", junk)
        with pytest.raises(ValidationError, match="SKETCH_NUM_THREADS"):
            threads.default_threads()


@on_linux
def test_the_default_honours_affinity(monkeypatch):
    monkeypatch.delenv("SKETCH_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert threads.default_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": "5 0"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/unseen",
            {"cpu/cpu.cfs_quota_us": "600000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            6,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_default_honours_the_cgroup_quota(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads.usable_cpus(tmp_path) == expected
