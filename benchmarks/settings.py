"""What every benchmark process shares: threads, folders and environment."""

from __future__ import annotations

import os
from pathlib import Path

THREADS = 2
REPOSITORY = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("SKETCH_BENCH_CACHE") or Path.home() / ".cache" / "sketch-bench")

NETWORK_PEERS = ("torch", "compile", "onnxruntime", "openvino")
PEERS = (*NETWORK_PEERS, "numpy", "scipy", "opencv", "halide", "numba", "cupy")
# What each of our engines compiles with.
OPTIONS: dict[str, dict[str, bool]] = {
    "sketch": {},
    "unfused": {"fuse": False},
    "tuned": {"tune": True},
    "dynamic": {"dynamic": True},
    "before": {},
}
OURS = tuple(OPTIONS)
# The variable that names the folder in which the engine "before" finds its `sketch`.
OTHER_COMMIT = "SKETCH_BENCH_OTHER_COMMIT"
# The variable that holds part of the name of the OpenCL device.
DEVICE = "SKETCH_BENCH_DEVICE"
LIMITS = ("floor", "peak")
# ONNX Runtime picks its kernels from CPUID and has no setting to cap them.
NOT_HELD_TO_AVX2 = ("onnxruntime",)


def environment(engine: str, target: str | None = None) -> dict[str, str]:
    """The environment of a process that runs one engine."""
    settings = {
        "PYTHONPATH": str(REPOSITORY),
        "SKETCH_NUM_THREADS": str(THREADS),
        # One each, or the default would find what tuning recorded.
        "SKETCH_CACHE_DIR": str(CACHE / f"kernels-{engine}"),
        "OMP_NUM_THREADS": str(THREADS),
        "HL_NUM_THREADS": str(THREADS),
        "OPENBLAS_NUM_THREADS": str(THREADS if engine == "numpy" else 1),
        "ORT_DISABLE_TELEMETRY": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(CACHE / f"inductor-{target or 'native'}"),
        # glibc keeps freed memory, so an engine that allocates its results pays no page faults.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    }
    if target == "avx2":
        settings["ATEN_CPU_CAPABILITY"] = "avx2"
        settings["NPY_DISABLE_CPU_FEATURES"] = "X86_V4 AVX512_ICL AVX512_SPR"
        settings["OPENBLAS_CORETYPE"] = "Haswell"
        settings["OPENCV_CPU_DISABLE"] = "AVX512-SKX"
        settings["NUMBA_CPU_NAME"], settings["NUMBA_CPU_FEATURES"] = "haswell", ""
        settings["ONEDNN_MAX_CPU_ISA"] = settings["MKL_ENABLE_INSTRUCTIONS"] = "AVX2"
    return {**os.environ, **settings}
