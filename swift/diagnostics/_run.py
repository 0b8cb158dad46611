# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""What the features of one `train()` call share."""
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable, Iterator, List, NamedTuple, Optional

from ._events import Listener
from ._settings import Settings
from ._signals import let_signals_through
from .messages import warn

if TYPE_CHECKING:
    from ._gate import Gate  # feature: prevention
    from ._tracker import Tracker  # feature: incidents
    from .sdpa_guard import SdpaGuard


@dataclass
class Run:
    """A part is None until its feature has started, and stays None if that is off or could not start."""
    trainer: Any
    settings: Settings
    guard: Optional['SdpaGuard'] = None
    tracker: Optional['Tracker'] = None  # It holds the records.  # feature: incidents
    gate: Optional['Gate'] = None  # feature: prevention


class Feature(NamedTuple):
    name: str
    install: Callable[[Run, ExitStack], List[Listener]]  # It leaves its undoing on the stack.
    required: bool = False  # The user asked for it, so training must not go on without it.  # feature: incidents


@contextmanager
# without incidents: def starting(name: str, stack: ExitStack) -> Iterator[ExitStack]:
def starting(name: str, stack: ExitStack, required: bool) -> Iterator[ExitStack]:
    """Gives a stack that closes with `stack`, or at once if the block fails. That then costs only a warning."""
    own_stack = stack.enter_context(ExitStack())
    try:
        yield own_stack
    except Exception as error:
        let_signals_through(error)
        if required:  # feature: incidents
            raise
        own_stack.close()
        warn(f'{name} could not start; training goes on without it ({error!r})')
