"""The instruction sets that a wheel has code for."""

import platform
import sys
from dataclasses import dataclass

_SSE2 = frozenset({"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"})  # Every x86-64 has these.
_SSE4 = _SSE2 | {"crc32", "cx16", "popcnt", "sahf", "sse3", "ssse3", "sse4.1", "sse4.2"}
_AVX2 = _SSE4 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


@dataclass(frozen=True)
class Target:
    """The CPU that code is tuned for, and the only features that it may use, by LLVM's names."""

    name: str
    cpu: str
    features: frozenset[str]


# The best comes first. Only AMD has SSE4a, and its cores gain from the widest vectors.
TARGETS = (
    Target(name="avx512-amd", cpu="znver4", features=_AVX512 | {"sse4a"}),
    Target(name="avx512", cpu="x86-64-v4", features=_AVX512),
    Target(name="avx2", cpu="x86-64-v3", features=_AVX2),
    Target(name="sse2", cpu="x86-64", features=_SSE2),
)


def is_covered_platform() -> bool:
    """Whether this is 64-bit CPython with the GIL, on x86 Linux."""
    system = sys.implementation.name, sys.platform, platform.machine()
    return system == ("cpython", "linux", "x86_64") and object.__basicsize__ == 16
