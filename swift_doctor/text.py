"""Makes text from users' files safe to print."""
from __future__ import annotations

import json
import re
import sys

# Control characters but for the line feed, invisible direction overrides, and halves of broken UTF-16.
_UNSAFE = re.compile('[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]')


def printable(text: str) -> str:
    return _UNSAFE.sub(' ', text)


def json_text(value: object) -> str:
    """Readable where it can be. A character that is unsafe, or that standard output cannot encode, is escaped."""
    text = _UNSAFE.sub(lambda match: f'\\u{ord(match[0]):04x}', json.dumps(value, indent=2, ensure_ascii=False))
    try:
        text.encode(getattr(sys.stdout, 'encoding', None) or 'utf-8')
    except UnicodeEncodeError:
        return json.dumps(value, indent=2)
    return text


def one_line(text: str, width: int) -> str:
    text = ' '.join(printable(text).split())
    return text if len(text) <= width else text[:width - 3] + '...'
