# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""What the diagnostics say, and how they turn their own errors into warnings."""
import logging
import os
from functools import wraps
from typing import Any, Callable, Sequence

logger = logging.getLogger('swift.diagnostics')
# ms-swift silences warnings on all ranks but the local master, and the rank that fails is often another.
_rank_logger = logging.getLogger('swift.diagnostics.rank')
_rank_logger.setLevel(logging.WARNING)


def warn(message: str) -> None:
    _rank_logger.warning(f'rank {os.environ.get("RANK", 0)}: {message}')


def never_raises(function: Callable, consequence: str) -> Callable:
    """Wraps an observer: an error in it gives None, and one warning however often it recurs."""
    warned = False

    @wraps(function)
    def observer(*args: Any, **kwargs: Any) -> Any:
        nonlocal warned
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not warned:
                warned = True
                warn(f'{consequence}; training goes on ({error!r})')

    return observer


def read_choice(name: str, choices: Sequence[str]) -> str:
    """Reads an environment variable whose default is its first choice."""
    value = os.environ.get(name, '').strip().lower() or choices[0]
    if value in choices:
        return value
    warn(f'{name}={value!r} is not one of {", ".join(choices)}; using {choices[0]}')
    return choices[0]
