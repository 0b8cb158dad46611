"""Picks the cause out of all signs, and sets the fatal batch against those before it."""
from __future__ import annotations

import numpy as np
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..runs.logs import Log
from ..runs.records import MEMORY_COLUMNS, Rank, read_step
from . import kinds
from .log_signs import log_signs
from .record_signs import record_signs
from .signs import Sign
from .stalls import blame_stall

MEMORY_NAMES = dict(zip(MEMORY_COLUMNS, ('host memory', 'reserved device memory', 'device memory outside torch')))


def gather_signs(ranks: Sequence[Rank], logs: Sequence[Log]) -> list[Sign]:
    """In the order of blame. Records come before logs, because they know more."""
    logged = max((log.step or 0 for log in logs), default=0)
    finished = any(log.finished for log in logs)
    # Records that stop while the log goes on were cut off by a full disk, not by a SIGKILL.
    signs = [
        sign for sign in record_signs(ranks) if sign.kind is not kinds.KILLED or (
            logged <= (sign.step or 0) and not (finished and logged >= (sign.step or 0) - 1))
    ]
    signs += [sign for log in logs for sign in log_signs(log)]
    if any('end' in rank.last for rank in ranks):  # Records outrank a log that was cut short.
        signs = [sign for sign in signs if sign.kind not in (kinds.CPU_FALLBACK, kinds.RAISED)]
    # A loss that is not finite spreads from the rank that had it first.
    return sorted(signs, key=lambda sign: (kinds.KINDS.index(sign.kind), _nan_order(sign)))


def _nan_order(sign: Sign) -> tuple[bool, int, int]:
    return (sign.rank is None, sign.step or 0, sign.micro or 0) if sign.kind is kinds.NAN else (False, 0, 0)


def find_failure(signs: Sequence[Sign], ranks: Sequence[Rank]) -> Sign | None:
    if not signs:
        return None
    failure = signs[0]
    alike = [sign for sign in signs if sign.kind is failure.kind]
    if failure.kind is kinds.STALL:
        failure = blame_stall(alike, [rank.number for rank in ranks])
        slow_cpu = next((sign for sign in signs if sign.kind is kinds.CPU_FALLBACK), None)
        failure = slow_cpu if slow_cpu and failure.step == 1 and 'model' in failure.detail else failure
    elif failure.rank is None:
        failure = next((sign for sign in alike if sign.rank is not None), failure)
    if failure.step is None and failure.phase != 'setup':  # Only the first node prints a progress bar.
        placed = next((sign for sign in signs if sign.step is not None and sign.kind is not kinds.NAN), None)
        if placed and failure.kind is not kinds.NAN:
            phase = failure.phase or placed.phase
            paused = phase in ('eval', 'save') and placed.phase not in ('eval', 'save')
            failure = replace(failure, step=(placed.step or 0) - paused, phase=phase)
    return failure if failure.kind.names_rank else replace(failure, rank=None, micro=None)


def compare_with_history(failure: Sign, ranks: Sequence[Rank]) -> Iterator[str]:
    rank = next((rank for rank in ranks if rank.number == failure.rank), None)
    if rank is None or failure.step is None:
        return
    records = [each for each in read_step(rank.path, failure.step) if each['kind'] == 'batch' and each.get('lengths')]
    batch = next((each for each in records if each.get('micro') == failure.micro), None)
    if batch is not None:
        earlier = [max(each['lengths']) for each in records if each['micro'] < batch['micro']]
        earlier += [int(other.column('len_max')[other.column('step') < failure.step].max(initial=0)) for other in ranks]
        longest, before = max(batch['lengths']), max(earlier)
        verdict = f'the longest so far (before: {before})' if longest > before else f'not the longest so far ({before})'
        novelty = 'new' if batch.get('new_shape') else 'known'
        yield (f'Micro-batch {batch["micro"]} has {len(batch["lengths"])} sequence(s) of up to {longest} tokens: '
               f'{verdict if before else "the first of the run"}, in a shape {novelty} to this rank.')
    attempt = rank.column('step') > max(rank.warm_up, default=0)
    if attempt.sum() >= 10:
        yield _memory_trend({name: rank.column(column)[attempt] for column, name in MEMORY_NAMES.items()})


def _memory_trend(series: dict[str, np.ndarray]) -> str:
    climbs = []
    for name, values in series.items():
        first, middle, last = (float(np.median(part)) for part in np.array_split(values, 3))
        if first < middle < last and last - first > max(0.05 * first, 64):
            climbs.append(f'{name} from {values[0]:.0f} to {values[-1]:.0f} MiB')
    return f'Memory was climbing: {", ".join(climbs)}.' if climbs else 'Memory was not climbing.'
