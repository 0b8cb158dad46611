"""Finds the line at which each row of a dataset file starts."""
from __future__ import annotations

import csv
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TextIO

_BETWEEN_ROWS = re.compile(r'[\s,\[\]]*')


def _json_starts(file: TextIO) -> Iterator[int]:
    """JSON lines and a JSON array alike, however they are indented."""
    decoder, text, at, line = json.JSONDecoder(strict=False), '', 0, 1
    while True:
        gap = _BETWEEN_ROWS.match(text, at)
        assert gap is not None
        line, at = line + gap[0].count('\n'), gap.end()
        try:
            end = decoder.raw_decode(text, at)[1]
        except ValueError:
            if not (more := file.read(max(1 << 20, len(text) - at))):
                return
            text, at = text[at:] + more, 0
            continue
        yield line
        line, at = line + text.count('\n', at, end), end


def _csv_starts(file: TextIO) -> Iterator[int]:
    csv.field_size_limit(2**31 - 1)
    reader, start, header_seen = csv.reader(file), 1, False
    for cells in reader:
        if len(cells) > 1 or ''.join(cells).strip():  # pandas skips blank lines.
            if header_seen:
                yield start
            header_seen = True
        start = reader.line_num + 1


def _text_starts(file: TextIO) -> Iterator[int]:
    return (number for number, _ in enumerate(file, 1))


_READERS = {'.json': _json_starts, '.jsonl': _json_starts, '.csv': _csv_starts, '.txt': _text_starts}


def find_lines(path: Path, rows: Collection[int], loaded: int, loaded_all: bool) -> dict[int, int]:
    """Row number to line, both from 1. Empty unless the file has lines, and as many rows as the loader found."""
    if path.suffix not in _READERS or not path.is_file():
        return {}
    lines, count, previous = {}, 0, 0
    with path.open(encoding='utf-8-sig', errors='replace') as file:
        try:
            for count, line in enumerate(_READERS[path.suffix](file), 1):
                if line == previous:
                    return {}
                if count in rows:
                    lines[count] = line
                if count == loaded and not loaded_all:
                    break
                previous = line
        except csv.Error:
            return {}
    return lines if count == loaded else {}
