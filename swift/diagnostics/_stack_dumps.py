# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Has faulthandler write stacks on a signal, but only on one that the user leaves alone.

A process has one faulthandler and one handler for each signal, and neither can be put back once it is replaced.
"""
import ctypes
import faulthandler
import os
import signal
import weakref
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Callable, Optional


def _handler_of(number: int) -> Optional[int]:
    """Its address, or None for the default. `signal.getsignal` knows only the handlers that Python has set."""
    return _getsig()(number)


@lru_cache(maxsize=None)
def _getsig() -> Callable[[int], Optional[int]]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(('PyOS_getsig', ctypes.pythonapi))


class _Target:
    """A file that only faulthandler holds. So it is gone as soon as the user gives faulthandler another."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def fileno(self) -> int:
        return self._descriptor


class StackDump:
    """Lasts until the stack closes, or the user takes the signal over. Then their arrangement stays."""

    def __init__(self, number: int, target: _Target, stack: ExitStack, undo: Callable[[], object]) -> None:
        self._number, self._handler, self._target = number, _handler_of(number), weakref.ref(target)
        self._undo = undo
        stack.callback(self._release)
        if hasattr(os, 'register_at_fork'):  # The end of a child must not be taken for the end of the rank.
            os.register_at_fork(after_in_child=self._release)

    def _release(self) -> None:
        if self.is_in_place():
            self._undo()

    def is_in_place(self) -> bool:
        return self._target() is not None and _handler_of(self._number) == self._handler


def dump_on_crash(descriptor: int, stack: ExitStack) -> Optional[StackDump]:
    """For a segfault, an abort and their like, which then take their usual course."""
    if faulthandler.is_enabled():
        return None
    target = _Target(descriptor)
    faulthandler.enable(target, all_threads=False)
    return StackDump(signal.SIGSEGV, target, stack, faulthandler.disable)


def dump_on_signal(number: int, descriptor: int, stack: ExitStack, all_threads: bool) -> Optional[StackDump]:
    """The signal then has its default effect."""
    if not hasattr(faulthandler, 'register') or _handler_of(number) is not None:
        return None
    faulthandler.unregister(number)  # It may believe that it still has the signal, from an earlier `train()`.
    target = _Target(descriptor)
    faulthandler.register(number, target, all_threads=all_threads, chain=True)
    return StackDump(number, target, stack, partial(faulthandler.unregister, number))
