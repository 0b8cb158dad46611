# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Attaches a feature to a trainer for the length of one `train()` call."""
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any, Callable

from .messages import warn


def train_hook(install: Callable[[Any, ExitStack], None], required: bool = False) -> Callable:
    """Makes a decorator for `train` from `install(trainer, stack)`, which leaves its undoing on the stack."""

    def decorate(train: Callable) -> Callable:

        @wraps(train)
        def hooked_train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                try:
                    install(trainer, stack)
                except Exception as error:
                    if required:
                        raise
                    stack.close()
                    warn(f'{install.__module__} could not start; training goes on without it ({error!r})')
                return train(trainer, *args, **kwargs)

        return hooked_train

    return decorate


def wrap_method(stack: ExitStack, owner: Any, name: str, around: Callable) -> None:
    """Sends calls of one object's method to `around(method, *args, **kwargs)` until the stack closes."""
    method = getattr(owner, name)
    restore = partial(setattr, owner, name, method) if name in vars(owner) else partial(vars(owner).pop, name, None)
    setattr(owner, name, wraps(method)(partial(around, method)))
    stack.callback(restore)


def add_callback(stack: ExitStack, trainer: Any, **events: Callable[[], None]) -> None:
    """Calls each function at the trainer event of its name until the stack closes."""
    from transformers import TrainerCallback
    callback = type('DiagnosticsCallback', (TrainerCallback, ), {})()  # transformers wants a class for each callback.
    for event, function in events.items():
        setattr(callback, event, lambda *args, function=function, **kwargs: function())
    trainer.add_callback(callback)
    stack.callback(trainer.pop_callback, callback)
