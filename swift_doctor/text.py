"""Makes text from users' files safe to print."""
import re

# Control characters but for the line feed, invisible direction overrides, and halves of broken UTF-16.
_UNSAFE = re.compile('[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]')


def printable(text: str) -> str:
    return _UNSAFE.sub(' ', text)


def one_line(text: str, width: int) -> str:
    text = ' '.join(printable(text).split())
    return text if len(text) <= width else text[:width - 3] + '...'
