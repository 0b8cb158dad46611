"""Turns a log, however it was saved, into chunks of plain text.

The chunks are Latin-1, one character a byte: all that the parser looks for is ASCII, whatever the rest is written in.
`readable` decodes the few lines that are shown to the user.
"""
from __future__ import annotations

import codecs
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path

from .._catalogue import say
from ..errors import DoctorError

CHUNK_BYTES = 1 << 22
_ESCAPES = re.compile(r'\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))')
_NOT_TEXT = re.compile(rb'[\x01-\x06\x0e-\x1a\x1c-\x1f]')
_SAMPLE_BYTES = 1 << 16  # Enough to tell text from anything else.
_MOST_CONTROL_BYTES = 1 / 50  # Random bytes have five times this share, and a log next to none.
_WIDE_SAMPLE_BYTES = 4096
# Mostly ASCII in UTF-16 has a zero in every other byte. Chinese has none, and a hole in a file has them everywhere.
_LEAST_HIGH_ZEROS, _MOST_LOW_ZEROS = 1 / 2, 1 / 10


def readable(text: str) -> str:
    raw = text.encode('latin-1')
    for encoding in ('utf-8', 'gb18030'):
        with suppress(UnicodeDecodeError):
            return codecs.getincrementaldecoder(encoding)().decode(raw)  # It may be cut inside a character.
    return raw.decode(errors='replace')


def read_chunks(path: Path, on_read: Callable[[int], object]) -> Iterator[str]:
    """Each chunk ends at a line break or, in a log without any, where no bar or metric line is cut."""
    rest = ''
    for block in _text_blocks(path, on_read):
        text = rest + block.decode('latin-1').replace('\r\n', '\n').replace('\r', '\n').replace('\0', '')
        cut = text.rfind('\n') + 1
        if not cut and len(text) >= CHUNK_BYTES:
            cut = text.rfind('}') + 1 or text.rfind(']') + 1 or len(text)
        rest = text[cut:]
        yield _ESCAPES.sub('', text[:cut])
    yield _ESCAPES.sub('', rest)


def _text_blocks(path: Path, on_read: Callable[[int], object]) -> Iterator[bytes]:
    name = say('reading.stdin_as_subject') if str(path) == '-' else path
    blocks = _file_blocks(path, on_read)
    head = next(blocks, b'')
    if head.startswith(b'\x1f\x8b'):
        blocks = _gunzip(chain([head], blocks), name)
        head = next(blocks, b'')
    if encoding := _wide_encoding(head):
        blocks = (text.encode() for text in codecs.iterdecode(chain([head], blocks), encoding, 'replace'))
        head = next(blocks, b'')
    head = head.removeprefix(codecs.BOM_UTF8)
    if not head.strip():
        raise DoctorError(say('error.empty', name=name))
    if _is_binary(head):
        raise DoctorError(say('error.binary', name=name))
    yield head
    yield from blocks


def _is_binary(head: bytes) -> bool:
    """Zeros at the start do not count: a log that was truncated under its writer has them."""
    sample = head.replace(b'\0', b'')[:_SAMPLE_BYTES]
    is_mostly_zeros = head.lstrip(b'\0').count(b'\0') > len(head) / 2
    return not sample or is_mostly_zeros or len(_NOT_TEXT.findall(sample)) > _MOST_CONTROL_BYTES * len(sample)


def _file_blocks(path: Path, on_read: Callable[[int], object]) -> Iterator[bytes]:
    with nullcontext(sys.stdin.buffer) if str(path) == '-' else path.open('rb') as file:
        while block := file.read(CHUNK_BYTES):
            on_read(len(block))
            yield block


def _gunzip(blocks: Iterator[bytes], name: object) -> Iterator[bytes]:
    """Unlike `gzip`, this gives all there is of a file that is still being written."""
    stream = zlib.decompressobj(wbits=31)
    try:
        for block in blocks:
            while block:
                yield stream.decompress(block, CHUNK_BYTES)
                block = stream.unconsumed_tail
                if stream.eof:
                    block, stream = stream.unused_data.lstrip(b'\0'), zlib.decompressobj(wbits=31)
        yield stream.flush()
    except zlib.error as error:
        raise DoctorError(say('error.damaged_gzip', name=name, error=error)) from error


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return 'utf-32'
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return 'utf-16'
    even, odd = head[0:_WIDE_SAMPLE_BYTES:2], head[1:_WIDE_SAMPLE_BYTES:2]
    for encoding, high, low in (('utf-16-le', odd, even), ('utf-16-be', even, odd)):
        if high.count(0) > _LEAST_HIGH_ZEROS * len(high) and low.count(0) < _MOST_LOW_ZEROS * len(low):
            return encoding
    return None
