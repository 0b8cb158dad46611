# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Tells an error of ours from one that a signal handler raised while our code happened to be running.

Python runs a handler between any two instructions, and torch reports a dead loader worker that way. Such an error is
the user's, so every `except` in this package starts with `let_signals_through`.
"""
import signal
import traceback
from contextlib import contextmanager
from types import FrameType
from typing import Iterator, Type


def let_signals_through(error: BaseException) -> None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(map(_is_handler, frames[1:], frames)):
        raise error


@contextmanager
def tolerating(*kinds: Type[Exception]) -> Iterator[None]:
    """`contextlib.suppress`, for our own errors alone."""
    try:
        yield
    except kinds as error:
        let_signals_through(error)


def _is_handler(frame: FrameType, caller: FrameType) -> bool:
    """Two tests, since a handler may uninstall itself, or delete its arguments."""
    for handler in map(signal.getsignal, signal.valid_signals()):
        function = getattr(handler, 'func', handler)  # of a partial
        if getattr(function, '__code__', None) is frame.f_code:
            return True
    # Python gives a handler the frame that it interrupts, which may arrive in `*args`.
    values = list(frame.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    return any(value is caller for value in values)
