"""Reads the per-rank records. docs/records.md describes the format."""
from __future__ import annotations

import json
import numpy as np
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

from ..errors import DoctorError

NEWEST_FORMAT = 1
LENGTH_COLUMNS = ('tokens', 'squares', 'padded', 'area')
MEMORY_COLUMNS = ('host_mib', 'reserved_mib', 'outside_mib')
COLUMNS = ('step', *LENGTH_COLUMNS, 'new_shapes', 'sequences', 'len_max', 'compute_s', 'backward_s', 'data_s', 'sync_s',
           'eval_s', 'save_s', *MEMORY_COLUMNS)
_NO_DEVICE_MEMORY = {'reserved_mib': np.nan, 'outside_mib': np.nan}
_BATCH = b'{"kind":"batch"'
Record = dict[str, Any]


@dataclass
class Rank:
    """Steps and fallbacks cover every attempt in the file. The rest describes the last attempt alone."""
    path: Path
    start: Record
    steps: np.ndarray = field(default_factory=lambda: np.empty((0, len(COLUMNS))))
    warm_up: list[int] = field(default_factory=list)  # the first step of each attempt
    fallbacks: list[Record] = field(default_factory=list)
    phase: str = 'setup'
    step: int | None = None  # in progress; in evaluation or saving, just finished
    batch: Record | None = None  # the last micro-batch of a step that was not finished
    last: dict[str, Record] = field(default_factory=dict)  # by kind; a stall is dropped once it has ended
    nonfinite: list[Record] = field(default_factory=list)
    max_steps: int | None = None
    time: float = 0.
    last_stacks: str = ''

    @property
    def number(self) -> int:
        return self.start['rank']

    def column(self, name: str) -> np.ndarray:
        return self.steps[:, COLUMNS.index(name)]


def read_ranks(paths: Sequence[Path], on_read: Callable[[int], object] = lambda size: None) -> list[Rank]:
    """The ranks of the latest attempt: a resume on fewer ranks leaves the files of the others behind."""
    ranks = [rank for path in paths if (rank := _RankReader(path).read(on_read))]
    if not ranks:
        return []
    newest = max((rank.start for rank in ranks), key=itemgetter('time'))
    current = [rank for rank in ranks if rank.number < newest['world_size'] and rank.time > newest['time'] - 600]
    by_number = {rank.number: rank for rank in sorted(current, key=lambda rank: rank.start['time'])}
    return [by_number[number] for number in sorted(by_number)]


def read_step(path: Path, step: int) -> list[Record]:
    """The `batch` and `skip` records of a step, from the last attempt that reached it."""
    found: list[Record] = []
    needle, restarted = b'"step":%d,' % step, False
    with path.open('rb') as file:
        for record in _parsed(line for line in file if needle in line or b'"start"' in line[:20]):
            restarted = restarted or record['kind'] == 'start'
            if record['kind'] in ('batch', 'skip') and record.get('step') == step:
                found, restarted = [record] if restarted else [*found, record], False
    return found


def _parsed(lines: Iterator[bytes]) -> Iterator[Record]:
    for line in lines:
        try:
            record = json.loads(line.decode('utf-8-sig') if line[:1] == b'\xef' else line.decode())
        except ValueError:  # half written
            continue
        if isinstance(record, dict) and 'kind' in record:
            yield record


class _RankReader:

    def __init__(self, path: Path) -> None:
        self._path, self._values = path, array('f')
        self._rank: Rank | None = None
        self._batch_line = b''
        self._columns = itemgetter(*COLUMNS)

    def read(self, on_read: Callable[[int], object]) -> Rank | None:
        for record in _parsed(self._lines_to_parse(on_read)):
            try:
                if record['kind'] == 'start':
                    self._start(record)
                elif self._rank is not None:
                    self._take(self._rank, record)
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                raise DoctorError(f'{self._path} holds a damaged {record["kind"]} record ({error!r}).') from error
        if self._rank is None and self._path.stat().st_size > 1024:
            raise DoctorError(f'{self._path} holds no start record: it is damaged, or not a record file.')
        return self._rank and self._finish(self._rank)

    def _lines_to_parse(self, on_read: Callable[[int], object]) -> Iterator[bytes]:
        """Micro-batches are most of the file, and only the last one matters here."""
        with self._path.open('rb') as file:
            while lines := file.readlines(1 << 22):
                on_read(sum(map(len, lines)))
                for line in lines:
                    if not line.startswith(_BATCH):
                        yield line
                    elif line.endswith((b'}\n', b'}\r\n', b'}')) and self._rank is not None:
                        self._batch_line = line
                        self._rank.last.pop('stall', None)

    def _start(self, record: Record) -> None:
        if record['format'] > NEWEST_FORMAT:
            raise DoctorError(f'{self._path} has record format {record["format"]}, and this swift-doctor reads up to '
                              f'{NEWEST_FORMAT}. Upgrade swift-doctor.')
        record.update(rank=int(record['rank']), world_size=int(record['world_size']), time=float(record['time']))
        earlier, self._batch_line = self._rank, b''
        self._rank = Rank(self._path, record, time=record['time'])
        if earlier is not None:
            self._rank.warm_up, self._rank.fallbacks = earlier.warm_up, earlier.fallbacks

    def _take(self, rank: Rank, record: Record) -> None:
        kind, rank.time = record['kind'], float(record['time'])
        if kind == 'step':
            self._values.extend(self._columns({**_NO_DEVICE_MEMORY, **record}))
            rank.step, self._batch_line = record['step'] + 1, b''
        elif kind == 'phase':
            rank.phase, rank.step = record['phase'], record['step']
            if 'max_steps' in record:
                rank.max_steps = record['max_steps']
                rank.warm_up.append(record['step'])
        elif kind == 'fallback':
            rank.fallbacks.append(record)
        elif kind == 'nonfinite':
            rank.nonfinite.append({'step': int(record['step']), 'micro': record['micro'], 'loss': record['loss']})
        else:
            rank.last[kind] = record
        if kind in ('step', 'phase', 'stall_end', 'end'):
            rank.last.pop('stall', None)

    def _finish(self, rank: Rank) -> Rank:
        steps = np.frombuffer(self._values, dtype=np.float32).reshape(-1, len(COLUMNS))
        later_minimum = np.minimum.accumulate(np.append(steps[1:, 0], np.inf)[::-1])[::-1]
        rank.steps = steps[steps[:, 0] < later_minimum[:len(steps)]]  # A resume replaces the steps it makes again.
        rank.batch = next(_parsed(iter([self._batch_line])), None)
        stacks = self._path.with_suffix('.stacks')
        if stacks.is_file():
            rank.last_stacks = stacks.read_text(errors='replace').rpartition('== start\n')[2]
        return rank
