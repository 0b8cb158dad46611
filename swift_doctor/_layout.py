"""Wraps and aligns text for a terminal."""
from __future__ import annotations

import re
import textwrap

from .text import printable

WIDTH = 110
_WRAP_INDENT = '     '
# What is to be pasted stands in backticks. A command quotes its paths, which may have backticks of their own.
_TO_PASTE = re.compile(r"""`swift-doctor(?:'[^']*'|"'"|[^`'"])*`|`[^`]*`""")
_UNBREAKABLE_SPACE = '\0'  # No printable text has it.


def wrapped(line: str) -> str:
    wrap = textwrap.TextWrapper(WIDTH, subsequent_indent=_WRAP_INDENT, break_long_words=False, break_on_hyphens=False)
    line = _TO_PASTE.sub(lambda match: match[0].replace(' ', _UNBREAKABLE_SPACE), printable(line))
    return wrap.fill(line).replace(_UNBREAKABLE_SPACE, ' ')


def columns(rows: list[list[str]]) -> list[str]:
    """One line for each row, with the cells aligned on their left."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ['  '.join(map(str.ljust, row, widths)).rstrip() for row in rows]
