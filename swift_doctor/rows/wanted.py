"""Chooses the micro-batches to look up, and reads their rows' hashes from the records."""
from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from swift_patch.diagnostics._schema import Kind
from ..errors import DoctorError
from ..explain._pipeline import recorded_failure
from ..runs.records import Rank, read_step


@dataclass(frozen=True)
class RecordedRow:
    step: int
    micro: int
    rank: int
    hashes: tuple[str, ...]  # two for a preference pair
    lengths: tuple[int, ...]
    content: str | None = None  # the hash of its labels and media, where the run recorded one


def recorded_rows(ranks: Sequence[Rank], step: int | None, rank: int | None) -> list[RecordedRow]:
    """Of that step, or else of the fatal micro-batch."""
    numbers = [each.number for each in ranks]
    if rank is not None and rank not in numbers:
        raise DoctorError(f'There are no records of rank {rank}, only of {", ".join(map(str, numbers))}.')
    micro = None
    if step is None:
        step, at_fault, micro = _fatal_place(ranks)
        rank, micro = (at_fault, micro) if rank in (None, at_fault) else (rank, None)
    rows = [row for each in ranks if rank in (None, each.number) for row in _rows_of_step(each, step)]
    if not rows:
        done = [int(done) for each in ranks if len(each.steps) for done in each.column('step')[[0, -1]]]
        span = f' Steps {min(done)} to {max(done)} were recorded.' if done else ''
        raise DoctorError(f'No rows are recorded for step {step}.{span}')
    return [row for row in rows if micro in (None, row.micro)]


def _fatal_place(ranks: Sequence[Rank]) -> tuple[int, int | None, int | None]:
    failure = recorded_failure(ranks)
    if failure is None:
        raise DoctorError('The records show no failure, so there is no fatal micro-batch. Choose one with --step N.')
    if failure.phase != 'train' or failure.step is None:
        raise DoctorError(f'The run failed in {failure.phase}, not on a training batch. Choose one with --step N.')
    if not any(read_step(each.path, failure.step) for each in ranks if failure.rank in (None, each.number)):
        raise DoctorError(f'The run stopped before the batch of step {failure.step} had arrived, so its rows are not '
                          'known. With --dataloader_num_workers 0 --strict true the loader shows its own error.')
    return failure.step, failure.rank, failure.micro


def _rows_of_step(rank: Rank, step: int) -> Iterator[RecordedRow]:
    records = read_step(rank.path, step)
    skips = {record.get('micro'): record for record in records if record['kind'] == Kind.SKIP}
    for batch in records:
        skip = skips.get(batch.get('micro'), {})
        if batch['kind'] != Kind.BATCH or not batch.get('hashes') or skip.get('stand_in'):
            continue
        # A batch of preference pairs holds all chosen answers, then all rejected ones.
        count = len(batch['hashes']) // (2 if rank.start.get('template_mode') == 'rlhf' else 1)
        contents = batch['contents'] if len(batch.get('contents', ())) == count else [None] * count
        for i in range(count - skip.get('added', 0)):
            hashes, lengths = tuple(batch['hashes'][i::count]), tuple(batch['lengths'][i::count])
            yield RecordedRow(step, batch['micro'], rank.number, hashes, lengths, contents[i])
