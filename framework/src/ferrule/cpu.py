"""Which CPU kernels are in use."""

from ferrule import _backends, _native

__all__ = ["instruction_set", "supported_instruction_sets"]


def instruction_set() -> str:
    """The set chosen at import: the fastest supported, or the one that FERRULE_ISA names."""
    return _backends.CPU_KERNELS.name


def supported_instruction_sets() -> tuple[str, ...]:
    """Those of avx512, avx2, neon and baseline that this processor runs, fastest first."""
    return tuple(kernels.name for kernels in _native.supported_kernels())
