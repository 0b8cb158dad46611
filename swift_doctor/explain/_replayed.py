"""Sets the micro-batches that a replay has rebuilt against the times and the failure that a stock run has logged."""
from __future__ import annotations

import numpy as np
from collections.abc import Iterator
from dataclasses import replace

from ..runs._facts import ReplayedBatches
from ._clues import Clue
from ._findings import Finding, shown
from ._series import FEATURES, Timeline


def with_replayed_work(timeline: Timeline, replayed: ReplayedBatches) -> Timeline:
    """Each entry gets the mean work of the steps that it stands for. A step costs what its heaviest rank costs."""
    if timeline.starts is None or not len(timeline.steps) or timeline.steps[-1] > replayed.column('step').max():
        return timeline
    by_rank = np.stack([_by_rank_and_step(replayed, name, np.add) for name in FEATURES], axis=-1)
    heaviest = by_rank[..., FEATURES.index('padded')].argmax(0)
    work = by_rank[heaviest, np.arange(len(heaviest))]
    work[:, FEATURES.index('new_shapes')] = by_rank[..., FEATURES.index('new_shapes')].max(0)
    starts, ends = timeline.starts.astype(int), timeline.steps.astype(int)

    def mean(by_step: np.ndarray) -> np.ndarray:
        totals = np.cumsum(by_step, axis=0)
        return ((totals[ends] - totals[starts]).T / (ends - starts)).T

    tokens, sequences = (_by_rank_and_step(replayed, name, np.add).sum(0) for name in ('tokens', 'sequences'))
    longest = _by_rank_and_step(replayed, 'len_max', np.maximum).max(0)
    lengths = {'longest': mean(longest), 'mean': mean(tokens) / mean(sequences).clip(1)}
    return replace(timeline, work=mean(work)[np.newaxis], lengths=lengths, is_replayed=True)


def _by_rank_and_step(replayed: ReplayedBatches, name: str, combine: np.ufunc) -> np.ndarray:
    """[rank, step], with nothing at step 0."""
    ranks, steps = replayed.column('rank'), replayed.column('step')
    values = np.zeros((ranks.max() + 1, steps.max() + 1))
    combine.at(values, (ranks, steps), replayed.column(name))
    return values


def compare_with_replay(failure: Clue, replayed: ReplayedBatches) -> Iterator[Finding]:
    """A stock run does not show which micro-batch was fatal, so this takes the heaviest of those that it may be."""
    if failure.step is None or failure.phase not in (None, 'train'):
        return
    steps, padded = replayed.column('step'), replayed.column('padded')
    last = failure.step if failure.step_is_exact else failure.step + replayed.logging_steps - 1
    may_be_fatal = (failure.step <= steps) & (steps <= last)
    if failure.rank is not None:
        may_be_fatal &= replayed.column('rank') == failure.rank
    if not may_be_fatal.any():
        return
    at = int(np.where(may_be_fatal, padded, -1).argmax())
    figures = {name: int(replayed.column(name)[at]) for name in ('step', 'rank', 'sequences', 'len_max', 'padded')}
    yield shown(
        'replayed.compared',
        step=figures['step'],
        rank=figures['rank'],
        sequences=figures['sequences'],
        longest=figures['len_max'],
        padded=figures['padded'],
        standing=_standing(figures['padded'], padded[steps < failure.step]))


def _standing(padded: int, before: np.ndarray) -> Finding:
    if not len(before):
        return shown('replayed.first')
    if padded > before.max():
        return shown('replayed.heaviest', before=int(before.max()))
    return shown('replayed.not_heaviest', count=int((before >= padded).sum()), total=len(before))
