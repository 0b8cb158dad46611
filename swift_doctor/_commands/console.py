"""All that the commands print passes through here, which is the last net for control characters and secrets."""
from __future__ import annotations

import sys

from ..text import printable


def show(text: str) -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(f'swift-doctor: {text}'), file=sys.stderr)
