# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""What the diagnostics say, and how they turn their own errors into warnings."""
import logging
import os
from functools import wraps
from typing import Callable, Optional, Sequence, TypeVar

from ._schema import Notice
from ._signals import let_signals_through

_Result = TypeVar('_Result')
_ON = ('1', 'true', 'on', 'yes', 'y', 'enable', 'enabled', 'auto')
_OFF = ('0', 'false', 'off', 'no', 'n', 'disable', 'disabled', 'none')

# A child of ms-swift's logger, whose handlers and level it takes.
logger = logging.getLogger('swift.diagnostics')  # feature: prevention or incidents
# ms-swift silences warnings on all ranks but the local master, and the rank that fails is often another.
_rank_logger = logging.getLogger('swift.diagnostics.rank')
_rank_logger.setLevel(logging.WARNING)


def _rank() -> int:
    text = os.environ.get('RANK', '')
    return int(text) if text.isdecimal() else 0


def warn(message: str) -> None:
    _rank_logger.warning(f'rank {_rank()}: {message}')


# feature: incidents
def _report(kind: str,
            message: str,
            phase: Optional[str] = None,
            step: Optional[int] = None,
            micro: Optional[int] = None) -> None:
    """A warning whose facts a program can read."""
    first_line, line_break, rest = message.partition('\n')
    warn(f'{first_line} {Notice(kind, _rank(), phase, step, micro)}{line_break}{rest}')


def never_raises(function: Callable[..., _Result], consequence: str) -> Callable[..., Optional[_Result]]:
    """Wraps an observer: an error in it gives None, and one warning however often it recurs."""
    warned = False

    @wraps(function)
    def observer(*args: object, **kwargs: object) -> Optional[_Result]:
        nonlocal warned
        try:
            return function(*args, **kwargs)
        except Exception as error:
            let_signals_through(error)
            if not warned:
                warned = True
                warn(f'{consequence}; training goes on ({error!r})')
            return None

    return observer


def read_choice(name: str, choices: Sequence[str]) -> str:
    """Reads an environment variable whose default is its first choice. Any usual word for on or off will do."""
    value = os.environ.get(name, '').strip().lower() or choices[0]
    synonyms = next((words for words in (_ON, _OFF) if value in words), ())
    for word in (value, value.replace('-', '_'), *synonyms):
        if word in choices:
            return word
    warn(f'{name}={value!r} is not one of {", ".join(choices)}; using {choices[0]}')
    return choices[0]
