"""All that the commands print passes through here, which is the last net for control characters and secrets."""
from __future__ import annotations

import re
import sys
from collections.abc import Collection

from ..text import printable


def show(text: str, commands: Collection[str] = ()) -> None:
    """`commands` in it were made safe word by word, and must reach the shell as they are."""
    pattern = '|'.join(map(re.escape, sorted(commands, key=len, reverse=True)))
    pieces = re.split(f'({pattern})', text) if commands else [text]
    print(''.join(piece if piece in commands else printable(piece) for piece in pieces))


def note(text: str) -> None:
    print(printable(f'swift-doctor: {text}'), file=sys.stderr)
