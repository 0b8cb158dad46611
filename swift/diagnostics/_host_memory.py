# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: padding_free
"""For training on a CPU: lets glibc keep the memory that a flattened batch frees, as torch does on a GPU.

glibc gives large blocks back to the system at once, and each layer then waits for fresh pages. One long row has larger
tensors than its rows had, and that wait can take as long as its arithmetic.
"""
import ctypes
import os
import platform
from typing import Dict, Optional

from ._events import Inputs, Listener
from .batches import _ROW_LENGTHS

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEEPING = {_M_MMAP_THRESHOLD: 64 << 20, _M_TRIM_THRESHOLD: 1000 << 20}  # Larger blocks would raise the peak.
_USUAL = {_M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}  # where glibc settles after such a batch
_LEAST_TOKENS = 2048  # A shorter row has no such blocks.


def is_tunable() -> bool:
    """Not where the user has set the allocator up."""
    is_set_up = any(name.startswith(('MALLOC_', 'GLIBC_TUNABLES')) and 'ARENA' not in name for name in os.environ)
    return platform.libc_ver()[0] == 'glibc' and not is_set_up


class FreedMemory(Listener):
    """A padded batch runs with the usual limits, so that it needs no more memory than it does without the patch."""

    def __init__(self) -> None:
        self._mallopt, self._limits = ctypes.CDLL(None).mallopt, _USUAL

    def on_micro_batch_begin(self, inputs: Inputs) -> None:
        self._set(_KEEPING if sum(inputs.get(_ROW_LENGTHS, ())) >= _LEAST_TOKENS else _USUAL)

    def on_pause_begin(self, phase: str) -> None:
        self._set(_USUAL)

    def on_exit(self, error: Optional[BaseException]) -> None:
        self._set(_USUAL)

    def _set(self, limits: Dict[int, int]) -> None:
        if limits is not self._limits:
            self._limits = limits
            for option, size in limits.items():
                self._mallopt(option, size)
