"""Every sentence and label that the commands print, by its code.

Placeholders have names, so that each language may order them freely. `_zh` has the same tables, with the same codes and
placeholders. No code may look at what `say` returns.
"""
from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from . import _attempts, _causes, _compare, _data, _reading, _remedies, _report, _speed
from ._zh import CHINESE

_TABLES = (_reading, _report, _causes, _remedies, _speed, _attempts, _compare, _data)
ENGLISH = {code: sentence for table in _TABLES for code, sentence in table.ENGLISH.items()}

_MINUTE, _HOUR = 60, 3600
_language = 'en'


@contextmanager
def speaking(language: str) -> Iterator[None]:
    """`en` or `zh`."""
    global _language
    before, _language = _language, language
    try:
        yield
    finally:
        _language = before


def say(code: str, /, **figures: object) -> str:
    return (CHINESE if _language == 'zh' else ENGLISH)[code].format(**figures)


def duration(seconds: float) -> str:
    if seconds < 2 * _MINUTE:
        return say('duration.seconds', count=max(1, seconds))
    if seconds < 2 * _HOUR:
        return say('duration.minutes', count=seconds / _MINUTE)
    return say('duration.hours', count=seconds / _HOUR)
