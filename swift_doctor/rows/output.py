"""Puts a listing into words or JSON."""
from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from swift_patch.diagnostics import _schema
from ._skip_file import add_to_skip_file
from .lookup import Candidate, Listing
from .wanted import RecordedRow

SKIP_FORMAT = _schema.SKIP_FORMAT


def _entries(listing: Listing) -> Iterator[tuple[RecordedRow, Candidate | None, int]]:
    """Each with the number of rows that it cannot be told from, itself included."""
    for row in listing.rows:
        matches = listing._matches(row)
        yield from [(row, match, len(matches)) for match in matches] if matches else [(row, None, 0)]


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
        'candidates': count,
        'preview': candidate and candidate.preview,
    } for row, candidate, count in _entries(listing)]


def to_text(listing: Listing) -> str:
    lines = [f'Step {listing.rows[0].step}: {len(listing.rows)} row(s), longest first.', 'tokens  rank  micro  row']
    for row, candidate, count in _entries(listing):
        duplicates = f' (one of {count} that encode alike)' if count > 1 else ''
        found = f'{candidate._place()}{duplicates}  {candidate.preview}' if candidate else '(not found)'
        lines.append(f'{max(row.lengths):6}  {row.rank:4}  {row.micro:5}  {found}')
    return '\n'.join(lines)


def write_skip_file(listing: Listing, path: Path, longest: int | None, places: Sequence[str] | None) -> str:
    return add_to_skip_file(listing, path, longest, places)
