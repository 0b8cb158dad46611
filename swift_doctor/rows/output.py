"""Puts a listing into words, JSON or a skip file."""
from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import DoctorError
from ..patching.target import replace_file
from ..text import one_line
from .lookup import Candidate, Listing
from .wanted import RecordedRow

SKIP_FORMAT = 1


def _entries(listing: Listing) -> Iterator[tuple[RecordedRow, Candidate | None]]:
    for row in listing.rows:
        candidates = listing.candidates[row.hashes]
        yield from [(row, candidate) for candidate in candidates] if candidates else [(row, None)]


def to_json(listing: Listing) -> list[dict[str, Any]]:
    return [{
        'file': candidate and candidate.file,
        'line': candidate and candidate.line,
        'row': candidate and candidate.row,
        'rank': row.rank,
        'step': row.step,
        'micro_batch': row.micro,
        'length': max(row.lengths),
        'lengths': row.lengths,
        'hashes': row.hashes,
        'candidates': len(listing.candidates[row.hashes]),
        'preview': candidate and candidate.preview,
    } for row, candidate in _entries(listing)]


def _place(candidate: Candidate | None) -> str:
    if candidate is None:
        return '(not found)'
    return one_line(candidate.file, 300) + (f':{candidate.line}' if candidate.line else f' row {candidate.row}')


def to_text(listing: Listing) -> str:
    lines = [f'Step {listing.rows[0].step}: {len(listing.rows)} row(s), longest first.', 'tokens  rank  micro  row']
    for row, candidate in _entries(listing):
        count = len(listing.candidates[row.hashes])
        duplicates = f' (one of {count} that encode alike)' if count > 1 else ''
        lines.append(f'{max(row.lengths):6}  {row.rank:4}  {row.micro:5}  {_place(candidate)}{duplicates}'
                     + (f'  {candidate.preview}' if candidate else ''))
    return '\n'.join(lines)


def write_skip_file(listing: Listing, path: Path, longest: int | None, places: Sequence[str] | None) -> str:
    rows = [row for place in places for row in _rows_at(listing, place)] if places else listing.rows
    chosen = {row.hashes: row for row in sorted(rows, key=listing.rows.index)[:longest]}
    content = _read_skip_file(path)
    known = {tuple(entry['hashes']) for entry in content['rows']}
    new = [row for row in chosen.values() if row.hashes not in known]
    content['rows'] += [{
        'hashes': row.hashes,
        'length': max(row.lengths),
        'step': row.step,
        'found_at': list(map(_place, listing.candidates[row.hashes]))
    } for row in new]
    replace_file(path, json.dumps(content, indent=1).encode() + b'\n')
    return (f'added {len(new)} row(s) to {path}, which now holds {len(content["rows"])}. Resume with '
            f'SWIFT_SKIP_ROWS={shlex.quote(str(path.resolve()))} swift sft ... --resume_from_checkpoint CHECKPOINT')


def _rows_at(listing: Listing, place: str) -> list[RecordedRow]:
    file, _, number = place.rpartition(':')
    matches = [(row, found.file) for row, found in _entries(listing)
               if found and str(found.line or found.row) == number and (
                   not file or found.file == os.path.abspath(file) or found.file.endswith(os.sep + file))]
    if not matches:
        raise DoctorError(f'--line {place} is none of the rows listed; the skip file was not written.')
    if len({name for _, name in matches}) > 1:
        raise DoctorError(f'--line {place} fits several files; write it as FILE:LINE.')
    return [row for row, _ in matches]


def _read_skip_file(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {'format': SKIP_FORMAT, 'rows': []}
    try:
        content = json.loads(path.read_bytes())
        if content['format'] == SKIP_FORMAT and all(isinstance(row['hashes'], list) for row in content['rows']):
            return content
    except (ValueError, KeyError, TypeError):
        pass
    raise DoctorError(f'{path} exists and is not a skip file of format {SKIP_FORMAT}; it was left alone.')
