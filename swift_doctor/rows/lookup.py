"""Encodes every source row again, and keeps those whose hashes a step recorded."""
from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tqdm import tqdm
from typing import Any

from swift_patch.diagnostics._row_ids import content_hash
from ..errors import DoctorError
from ..runs.discovery import discover
from ..runs.records import read_ranks
from ..text import one_line
from .encoder import Encoder
from .lines import find_lines
from .sources import Source, read_rows, sources_of
from .wanted import RecordedRow, recorded_rows

_WAY_OUT = 'Give the files as they were with --dataset FILE...'
_PROCESS_CLOCK_SECONDS = 2  # The system knows the start of a process only roughly.


@dataclass
class Relocation:
    dataset: Sequence[str] | None = None
    model: str | None = None


@dataclass
class Candidate:
    file: str
    row: int
    preview: str
    line: int | None = None
    content: str | None = None  # the hash of its labels and media

    def _place(self) -> str:
        return one_line(self.file, 300) + (f':{self.line}' if self.line else f' row {self.row}')


@dataclass
class Listing:
    rows: list[RecordedRow]  # longest first
    candidates: dict[tuple[str, ...], list[Candidate]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    problem: str = ''  # why some rows were not found

    def _confirms_content(self, row: RecordedRow) -> bool:
        """False also where media are encoded at random, or otherwise here than in the run."""
        return row.content is not None and any(each.content == row.content for each in self.candidates[row.hashes])

    def _matches(self, row: RecordedRow) -> list[Candidate]:
        """The rows of the dataset that it may be."""
        alike = self.candidates[row.hashes]
        return [each for each in alike if each.content == row.content] if self._confirms_content(row) else alike


def find_rows(paths: Sequence[str], step: int | None, rank: int | None, moved: Relocation) -> Listing:
    found = discover(paths)
    ranks, saved = read_ranks(found.record_files), found.arguments()
    if not ranks:
        raise DoctorError(
            f'{", ".join(paths)} has no records: only a patched run with SWIFT_STEP_STATS on names its rows.')
    listing = Listing(sorted(recorded_rows(ranks, step, rank), key=lambda row: -max(row.lengths)))
    if not saved:
        raise DoctorError("There is no readable args.json. Add the first node's run folder, which has it.")
    for path in [*(moved.dataset or []), *filter(None, [moved.model])]:
        if not os.path.exists(path):
            raise DoctorError(f'{path} does not exist.')
    datasets, model = list(map(os.path.abspath, moved.dataset or [])), moved.model and os.path.abspath(moved.model)
    start = ranks[0].start
    with _as_in_the_run(start.get('cwd')):
        sources = sources_of(saved, datasets)
        missing = ', '.join(source.name for source in sources if source.is_missing)
        if all(source.is_missing for source in sources):
            raise DoctorError(f'The dataset has moved: {missing} is no longer there. {_WAY_OUT}')
        encoder = Encoder(saved, start, model)
        doubts = [f'{missing} has moved'] if missing else []
        doubts += [f'the plugin {path} has moved' for path in encoder.missing_plugins]
        for source in (source for source in sources if not source.is_missing):
            doubts += _search(source, encoder, listing)
            if not datasets and os.path.isfile(source.name) and os.path.getmtime(source.name) > _began(start):
                doubts.append(
                    f'{source.name} has changed since the run began, and its lines are counted as they are now')
    _conclude(listing, doubts)
    return listing


def _began(start: dict[str, Any]) -> float:
    return min(start['time'], start.get('process_start', start['time']) + _PROCESS_CLOCK_SECONDS)


@contextmanager
def _as_in_the_run(folder: str | None) -> Iterator[None]:
    """Relative paths, those of images too, start where the run did. ms-swift stays quiet and off standard output."""
    os.environ.setdefault('LOG_LEVEL', 'ERROR')
    here = os.getcwd()
    with suppress(OSError):
        os.chdir(folder or here)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.chdir(here)


def _search(source: Source, encoder: Encoder, listing: Listing) -> list[str]:
    """Adds the source's matches to the listing, and says what stood in the way."""
    wanted, matches, failures, first_error = {row.hashes for row in listing.rows}, [], 0, None
    try:
        with tqdm(desc=one_line(f'Encoding {Path(source.name).name}', 50), unit=' rows', mininterval=0.5) as bar:
            for number, row in read_rows(source, encoder.args):
                bar.total = source.total
                bar.update()
                try:
                    hits = {hashes: content_hash(piece) for hashes, piece in encoder._encode(row) if hashes in wanted}
                except Exception as error:  # Training drops or swaps such a row too.
                    if type(error).__name__ != 'MaxLengthError':
                        failures, first_error = failures + 1, first_error or error
                    continue
                for hashes, content in hits.items():
                    matches.append((hashes, Candidate(source.name, number, _preview(row), content=content)))
    except Exception as error:
        reason = one_line(str(error.__cause__ or error), 300)
        raise DoctorError(
            f'ms-swift cannot load {source.name}, which may have changed: {reason}. {_WAY_OUT}') from error
    _add_lines(source, [candidate for _, candidate in matches], not (encoder.args.streaming and source.sample))
    for hashes, candidate in matches:
        listing.candidates[hashes].append(candidate)
    if not failures:
        return []
    return [f'{failures} row(s) of {source.name} cannot be encoded ({one_line(repr(first_error), 150)})']


def _add_lines(source: Source, candidates: Collection[Candidate], loaded_all: bool) -> None:
    if candidates:
        lines = find_lines(Path(source.name), {candidate.row for candidate in candidates}, source.loaded, loaded_all)
        for candidate in candidates:
            candidate.line = lines.get(candidate.row)


def _preview(row: dict[str, Any]) -> str:
    """Without the system prompt, which most rows share."""
    texts = [
        str(message.get('content'))[:200] for message in row.get('messages') or [] if message.get('role') != 'system'
    ]
    return ' -> '.join(one_line(text, 40) for text in texts[:2])


def _conclude(listing: Listing, doubts: list[str]) -> None:
    lost = sum(not listing.candidates[row.hashes] for row in listing.rows)
    if lost:
        reasons = '; '.join(doubts) or 'the dataset, the tokenizer or the template has changed, or encodes at random'
        listing.problem = f'{lost} of {len(listing.rows)} row(s) were not found: {reasons}. {_WAY_OUT}'
    else:
        listing.notes += [f'{doubt}.' for doubt in doubts]
