"""Every sentence and label of `explain` and of the readers in `runs`, by its code.

Placeholders have names, so that another language may order them freely. Such a language is one more table with the
same codes and placeholders, for `say` to choose. No code may look at what `say` returns.
"""
from __future__ import annotations

from . import _causes, _reading, _remedies, _report, _speed

ENGLISH = {**_reading.ENGLISH, **_report.ENGLISH, **_causes.ENGLISH, **_remedies.ENGLISH, **_speed.ENGLISH}


def say(code: str, /, **figures: object) -> str:
    return ENGLISH[code].format(**figures)
