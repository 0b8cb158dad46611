"""Reads the table of causes: their order, their signs, and what they say in a situation."""
from __future__ import annotations

import re
from collections.abc import Iterable

from . import _causes
from ._clues import Cause, Sentence, Situation
from ._findings import Finding, shown

CAUSES = tuple(row for row in vars(_causes).values() if isinstance(row, Cause))  # in the order of blame
SIGNS = tuple(dict.fromkeys(sign for cause in CAUSES for sign in cause.signs))
CATCH_ALL = next(cause for cause in CAUSES if cause.is_catch_all)
INNERMOST_FRAMES = 3  # Further out, every traceback has the model and the trainer in it.


def classify(message: str, innermost_frames: str) -> Cause:
    for cause in CAUSES:
        if not cause.is_catch_all and any(re.search(sign, message) for sign in cause.signs):
            places = [innermost_frames, message] if cause.frames_may_be_in_message else [innermost_frames]
            if any(re.search(cause.frames, place) for place in places):
                return cause
    return CATCH_ALL


def headline(cause: Cause) -> Finding:
    return Finding(f'headline.{cause.code}', {}, cause.certainty)


def that_apply(sentences: Iterable[Sentence], situation: Situation) -> tuple[Finding, ...]:
    return tuple(shown(each.code, **each.figures(situation)) for each in sentences if each.when(situation))
