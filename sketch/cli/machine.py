"""The commands about this machine. Each one's docstring is its help."""

from argparse import Namespace
from typing import Any

from sketch.cli.reply import Reply, table
from sketch.cpu.machine import TARGETS
from sketch.errors import CompileError, DeviceError
from sketch.native import cache, host
from sketch.native.compiler import find_compiler
from sketch.tensor_info import printable


def info(_: Namespace) -> Reply:
    """show the compiler, the target, the threads, the cache and the OpenCL devices"""
    try:
        compiler, problem = str(find_compiler()), None
    except CompileError as error:
        compiler, problem = None, str(error)
    target = host.resolve_target(None).name
    targets = [name for name, each in TARGETS.items() if host.can_run(each)]
    threads = host.default_threads()
    folder, usage, limit = str(cache.cache_folder()), cache.cache_usage(), cache.cache_limit()
    rows = [
        ("compiler", compiler or "none"),
        ("cpu", host.cpu_name()),
        ("target", f"{target} (this CPU runs {', '.join(targets)})"),
        ("threads", threads),
        ("cache", f"{folder} ({_amount(usage)} of at most {limit / 2**20:g} MB)"),
    ]
    devices, absence = _opencl_devices()
    rows += [("opencl", _in_words(device)) for device in devices] or [("opencl", absence)]
    data = {
        "compiler": compiler,
        "cpu": host.cpu_name(),
        "target": target,
        "targets": targets,
        "threads": threads,
        "cache": {"folder": folder, **usage._asdict(), "limit_bytes": limit},
        "opencl_devices": devices,
    }
    return Reply(table(rows), data, problem)


def _opencl_devices() -> tuple[list[dict[str, Any]], str]:
    """The default first, or why there are none."""
    from sketch.opencl.devices import all_devices, described

    try:
        return list(map(described, all_devices())), ""
    except DeviceError as error:
        return [], f"none: {str(error).removeprefix('opencl: ')}"


def _in_words(device: dict[str, Any]) -> str:
    facts = [device["kind"], device["platform"], f"{device['memory_bytes'] / 2**30:.1f} GB"]
    return f"{device['name']} ({', '.join([*facts, *(f'no {x}' for x in device['lacks'])])})"


def clear_cache(_: Namespace) -> Reply:
    """`cache clear` deletes the compiled kernels and the tuning results"""
    folder, freed = str(cache.cache_folder()), cache.clear_cache()
    text = f"removed {_amount(freed)} from {printable(folder)}"
    return Reply(text, {"folder": folder, **freed._asdict()})


def _amount(usage: cache.CacheUsage) -> str:
    return f"{usage.files} files, {usage.bytes / 2**20:.1f} MB"
