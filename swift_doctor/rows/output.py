"""Puts a listing into words, JSON or a skip file."""
from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from swift_patch.diagnostics import _schema
from ..errors import DoctorError
from ..patching._lock import LOCK_NAME, locked
from ..patching.target import replace_file
from ._skip_entries import choose, count_rows, new_entries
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
    """Gives what to tell the user."""
    chosen = choose(listing, longest, places)
    with locked(path.with_name(path.name + LOCK_NAME)):  # Each node's rows may be added at the same time.
        skip_file = _read_skip_file(path)
        new = new_entries(listing, chosen, set(_schema.skipped_rows(skip_file)))
        skip_file['rows'] += new
        replace_file(path, json.dumps(skip_file, indent=1).encode() + b'\n')
    sentences = [f'added {count_rows(new)} row(s) to {path}, which now holds {count_rows(skip_file["rows"])}.']
    if count_rows(new) > (len(set(places)) if places else len(chosen)):
        sentences.append('That is more than you chose, because rows with the same tokens are skipped together. '
                         'If their labels or media differ, name one with --line, in a new skip file.')
    if any('content' in entry for entry in new):
        sentences.append('Run `swift-doctor apply` first: an older patch also skips other rows with the same text.')
    sentences.append(f'Resume with SWIFT_SKIP_ROWS={shlex.quote(str(path.resolve()))} swift sft ... '
                     '--resume_from_checkpoint CHECKPOINT')
    return ' '.join(sentences)


def _read_skip_file(path: Path) -> _schema.SkipFile:
    if not path.exists():
        return _schema.SkipFile(format=SKIP_FORMAT, rows=[])
    try:
        return _schema.parse_skip_file(path.read_bytes())
    except ValueError as error:
        raise DoctorError(
            f'{path} exists and is not a skip file of format {SKIP_FORMAT} ({error}); it was left alone.') from error
