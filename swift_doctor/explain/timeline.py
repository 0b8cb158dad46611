"""Step times in one form, whether they come from records or from a log."""
from __future__ import annotations

import numpy as np
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from ..runs.logs import Log
from ..runs.progress import Progress
from ..runs.records import LENGTH_COLUMNS, MEMORY_COLUMNS, Rank

FEATURES = (*LENGTH_COLUMNS, 'new_shapes')
AUTO_WARM_UP = 4  # Under SWIFT_SDPA_GUARD=auto, the first steps alone pay for cuDNN's plans.


@dataclass
class Timeline:
    """One entry for each step, or for each stretch between two log lines. All values are for one step."""
    steps: np.ndarray
    seconds: np.ndarray  # without evaluation and saving
    pauses: np.ndarray  # evaluation and saving, spread over the steps between them
    data_wait: np.ndarray | None = None
    work: np.ndarray | None = None  # [rank, entry, FEATURES]
    own_seconds: np.ndarray | None = None  # [rank, entry]: outside backward, where ranks wait for each other
    ranks: Sequence[int] = ()
    lengths: dict[str, np.ndarray] = field(default_factory=dict)
    memory: dict[str, np.ndarray] = field(default_factory=dict)  # MiB, by column of the records

    @property
    def total(self) -> np.ndarray:
        return self.seconds + self.pauses


def spread_pauses(steps: np.ndarray, pauses: np.ndarray) -> np.ndarray:
    """Evaluating every 50 steps is a constant cost, not a change of speed at every fiftieth."""
    at = np.flatnonzero(pauses > 0)
    if not len(at):
        return np.zeros(len(steps))
    spans = np.diff(steps[at], prepend=steps[0] - 1)
    if len(at) > 1:  # Where the record starts says nothing about how often they come.
        spans[0] = max(spans[0], spans[1])
    else:
        spans[0] = steps[-1] - steps[0] + 1
    rates = np.append(pauses[at] / spans, pauses[at[-1]] / max(spans[-1], steps[-1] - steps[at[-1]]))
    return rates[np.searchsorted(at, np.arange(len(steps)))]


def from_records(ranks: Sequence[Rank]) -> Timeline:
    most = max(len(rank.steps) for rank in ranks)
    ranks = [rank for rank in ranks if len(rank.steps) >= 0.8 * most]
    steps = np.setdiff1d(reduce(np.intersect1d, (rank.column('step') for rank in ranks)), ranks[0].warm_up)
    if ranks[0].start.get('guard') == 'auto' and len(steps) > 10 * AUTO_WARM_UP:
        steps = np.setdiff1d(steps, np.add.outer(ranks[0].warm_up, range(AUTO_WARM_UP)))
    rows = [np.searchsorted(rank.column('step'), steps) for rank in ranks]

    def table(name: str) -> np.ndarray:
        return np.stack([rank.column(name)[row] for rank, row in zip(ranks, rows)])

    steps = steps.astype(float)
    evaluation, saving = table('eval_s'), table('save_s')
    wall = (table('compute_s') + table('data_s') + table('sync_s') + evaluation + saving).max(0).astype(float)
    known = table('tokens').any()
    lengths = {'longest': table('len_max').max(0), 'mean': table('tokens').sum(0) / table('sequences').sum(0).clip(1)}
    work = np.stack([table(name) for name in FEATURES], axis=-1)
    for own_work, rank in zip(work, ranks):
        for fallback in rank.fallbacks:  # Off cuDNN, a new shape costs nothing until the next resume.
            first = (fallback.get('step') or 0) + (fallback.get('phase') != 'train')
            resumed = min((step for step in rank.warm_up if step > first), default=np.inf)
            own_work[(first <= steps) & (steps < resumed), -1] = 0
    return Timeline(
        steps,
        seconds=(wall - (evaluation + saving).max(0)).clip(1e-6),
        pauses=spread_pauses(steps, evaluation.max(0)) + spread_pauses(steps, saving.max(0)),
        data_wait=table('data_s').max(0).astype(float),
        work=work,
        own_seconds=table('compute_s') - table('backward_s'),
        ranks=[rank.number for rank in ranks],
        lengths=lengths if known else {},
        memory={name: values
                for name in MEMORY_COLUMNS if np.isfinite(values := table(name).max(0)).any()})


def from_log(log: Log) -> Timeline:
    """From the patch's keys if they are there, else from the finer of the two clocks: the bar and the metric lines."""
    if 'step_time(s)' in log.metrics.columns:
        return _from_step_keys(log)
    return max((_from_clock(progress, log) for progress in (log.metrics, log.bars)), key=lambda line: len(line.steps))


def _evaluations(log: Log, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The seconds of evaluation inside each stretch. One that follows a step is after that step's line."""
    after = np.array(sorted(log.evaluations))
    seconds = np.nan_to_num([log.evaluations[step] for step in after], posinf=0).clip(0, 1e9)
    totals = np.append(0, np.cumsum(seconds))
    return totals[np.searchsorted(after, ends)] - totals[np.searchsorted(after, starts)]


def _from_step_keys(log: Log) -> Timeline:
    steps, attempts = np.array(log.metrics.steps, dtype=float), np.array(log.metrics.attempts)
    columns = {name: np.nan_to_num(values, posinf=0).clip(0, 1e15) for name, values in log.metrics.columns.items()}
    keep = np.flatnonzero((np.diff(attempts) == 0) & (columns['step_time(s)'][1:] > 0)) + 1
    if 'auto_guard' in log.facts and len(keep) > 10 * AUTO_WARM_UP:
        keep = keep[steps[keep] > AUTO_WARM_UP]

    def column(name: str) -> np.ndarray:
        return columns.get(name, np.zeros(len(steps)))[keep]

    tokens, mean, longest = column('step_tokens'), column('step_len_mean'), column('step_len_max')
    padded = tokens / (1 - column('step_padding_ratio')).clip(0.01)
    work = [
        tokens, tokens * mean, padded, padded * longest,
        column('step_new_shapes') / (steps[keep] - steps[keep - 1])
    ]
    pauses = spread_pauses(steps[keep], _evaluations(log, steps[keep - 1], steps[keep]))
    lengths = {'longest': longest, 'mean': mean} if tokens.any() else {}
    return Timeline(steps[keep], column('step_time(s)'), pauses, work=np.stack(work, -1)[None], lengths=lengths)


def _from_clock(progress: Progress, log: Log) -> Timeline:
    steps, attempts = np.array(progress.steps, dtype=float), np.array(progress.attempts)
    elapsed, tick = _refined(progress)
    # A stretch must span many ticks of the clock, or rounding would pass for a change of speed.
    marks, mark_time, mark_attempt = [], 0., None
    for i, (seconds, attempt) in enumerate(zip(elapsed.tolist(), attempts.tolist())):
        if seconds == seconds and (attempt != mark_attempt or seconds - mark_time >= 5 * tick):
            marks.append(i)
            mark_time, mark_attempt = seconds, attempt
    starts, ends = np.array(marks[:-1], dtype=int), np.array(marks[1:], dtype=int)
    starts, ends = (index[attempts[starts] == attempts[ends]] for index in (starts, ends))
    spent, evaluating = elapsed[ends] - elapsed[starts], _evaluations(log, steps[starts], steps[ends])
    seconds = (spent - evaluating).clip(tick / 2) / (steps[ends] - steps[starts])
    timeline = Timeline(steps[ends], seconds, spread_pauses(steps[ends], evaluating))
    if 'memory(GiB)' in progress.columns:
        timeline.memory['reserved_mib'] = np.array(progress.columns['memory(GiB)'])[ends].clip(0, 1e6) * 1024
    return timeline


def _refined(progress: Progress) -> tuple[np.ndarray, float]:
    """Elapsed time is printed in whole seconds. Where it equals steps x mean speed, that product has more digits."""
    elapsed = np.array(progress.elapsed)
    if 'train_speed(s/it)' not in progress.columns or not len(elapsed):
        return elapsed, 1.
    product = np.array(progress.columns['train_speed(s/it)']).clip(0, 1e9) * np.array(progress.steps)
    if (np.abs(product - elapsed) <= 1).all() and product[-1] < 1000:
        return product, max(product[-1] * 5e-4, 1e-4)
    return elapsed, 1.
