"""The instruction sets that C is generated for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int
    # What the CPU must have, spelled as in the compiler's -m flags.
    features: tuple[str, ...] = ()
    # "x86_64", "aarch64", or None where any will do.
    architecture: str | None = None

    @property
    def header(self) -> str:
        return f"simd_{self.name}.h"

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(f"-m{feature}" for feature in self.features)


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Best first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512", 64, 32, _AVX512, "x86_64"),
        Target("avx2", 32, 16, _AVX2, "x86_64"),
        Target("neon", 16, 32, (), "aarch64"),
        Target("generic", 16, 16),
    )
}

# No flag here may let the compiler change a result.
C_FLAGS = ("-std=gnu11", "-O2", "-ffp-contract=off", "-fwrapv", "-fno-math-errno",
           "-fno-strict-aliasing")  # fmt: skip
