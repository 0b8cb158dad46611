"""The verdict on speed, in the public types. `_speed` does the work."""
from __future__ import annotations

from collections.abc import Collection

from .._catalogue import say
from . import _speed
from ._conversions import to_speed
from ._public_types import Speed
from ._series import Timeline

JITTER_SECONDS = _speed.JITTER_SECONDS
# In words, as `kinds.KINDS` has the causes: the flags that both recommend are tested against ms-swift's parser.
_GUESSES = {name: (cause, say(f'reason.{name}'), say(f'check.{name}')) for name, cause in _speed.GUESSES.items()}


def judge_speed(timeline: Timeline, hints: Collection[str] = ()) -> Speed:
    """`hints`: `unshuffled`, `no_cudnn`, `cudnn_failed`."""
    return to_speed(_speed.judge_speed(timeline, _speed.Hints(*(name in hints for name in _speed.Hints._fields))))
