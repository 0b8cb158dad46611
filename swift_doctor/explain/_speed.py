"""The verdict on speed: the trend, and how much of it each cause accounts for."""
from __future__ import annotations

import numpy as np
from dataclasses import replace
from typing import NamedTuple

from ._findings import SpeedVerdict, likely, shown
from ._series import Parts, Timeline, without_hiccups
from .attribution import attribute
from .trend import MIN_ENTRIES, Trend, find_trend, wearing_off

JITTER_SECONDS = 0.025  # A busy host moves a step by this much, with no cause in the run.
_LEAST_STANDING_SHARE = 0.2  # Every run waits and saves a little. From this share of its time on, it is worth mending.

# The guesses for a bare log, each with its cause. The catalogue has the `reason` and the `check` of each.
GUESSES = {'sawtooth': 'data_order', 'unshuffled': 'data_order', 'plans': 'new_shapes', 'bare_log': 'unexplained'}


class Hints(NamedTuple):
    """What else is known about a run whose causes were not measured."""
    unshuffled: bool = False
    no_cudnn: bool = False
    cudnn_failed: bool = False


def judge_speed(timeline: Timeline, hints: Hints) -> SpeedVerdict:
    total, measured = timeline.total, timeline.data_wait is not None or timeline.is_replayed
    parts = attribute(timeline) if len(total) >= MIN_ENTRIES else Parts()
    trend = find_trend(timeline.steps, total)
    if trend.pattern is None and 'new_shapes' in parts.causes:
        trend = wearing_off(total, parts.causes['new_shapes']) or trend
    mean = _mean_seconds(timeline)
    if trend.direction == 'unknown':
        return SpeedVerdict('unknown', len(total), mean, measured=measured)
    steady = SpeedVerdict('steady', len(total), mean, measured=measured, parts=parts)
    steady.standing_costs = _standing_costs(total, parts)
    if parts.lag is not None and 'slow_rank' in steady.standing_costs:
        steady.slow_rank = timeline.ranks[int(parts.lag.mean(1).argmax())]
    if trend.pattern is None:
        return steady
    verdict = _with_change(steady, timeline, trend)
    if not measured:
        return _as_likely(verdict, timeline, hints)
    is_jitter = verdict.pattern_cause == 'unexplained' and abs(sum(verdict.changes.values())) < JITTER_SECONDS
    return steady if is_jitter else verdict


def _mean_seconds(timeline: Timeline) -> float | None:
    """An entry of the records is one step. One of a log stands for all steps since the entry before."""
    if not len(timeline.steps):
        return None
    weights = None if timeline.data_wait is not None else np.diff(timeline.steps, prepend=timeline.steps[0] - 1)
    return float(np.average(timeline.total, weights=weights))


def _standing_costs(total: np.ndarray, parts: Parts) -> dict[str, float]:
    """Lengths are left out: they are the work itself."""
    shares = {cause: float(seconds.mean() / total.mean()) for cause, seconds in parts.causes.items()}
    return {cause: share for cause, share in shares.items() if cause != 'data_order' and share > _LEAST_STANDING_SHARE}


def _with_change(steady: SpeedVerdict, timeline: Timeline, trend: Trend) -> SpeedVerdict:
    assert trend.before is not None and trend.after is not None  # Each pattern has them.
    parts, steps = steady.parts, timeline.steps

    def change(seconds: np.ndarray) -> float:
        return float(seconds[trend.after].mean() - seconds[trend.before].mean())

    # A hiccup that nothing accounts for would otherwise be counted as part of the change.
    rest = without_hiccups(timeline.total - np.sum(list(parts.causes.values()), axis=0))
    causes = {**parts.causes, 'unexplained': rest}
    changes = {cause: change(seconds) for cause, seconds in causes.items()}
    before = float(sum(seconds[trend.before].mean() for seconds in causes.values()))
    direction = -1 if trend.direction == 'faster' else 1
    main_cause, slow_rank = max(changes, key=lambda cause: direction * changes[cause]), steady.slow_rank
    if parts.lag is not None and main_cause == 'slow_rank':
        slow_rank = timeline.ranks[int(np.argmax([direction * change(lag) for lag in parts.lag]))]
    length_changes = {name: change(seconds) for name, seconds in parts.lengths.items()}
    return replace(
        steady,
        trend=trend.direction,
        pattern=trend.pattern,
        pattern_cause=main_cause,
        before=before,
        after=before + sum(changes.values()),
        steps=(int(steps[trend.after[0]]), int(steps[trend.after[-1]])),
        period=trend.period and trend.period * float(np.median(np.diff(steps))),
        changes=changes,
        length_changes=length_changes,
        slow_rank=slow_rank)


def _as_likely(verdict: SpeedVerdict, timeline: Timeline, hints: Hints) -> SpeedVerdict:
    if timeline.work is not None or verdict.pattern_cause == 'eval_or_save':
        return replace(verdict, reason=likely('reason.logged_means'), check=shown('check.logged_means'))
    guess = _guess(verdict, hints)
    reason, check = likely(f'reason.{guess}'), shown(f'check.{guess}')
    return replace(verdict, pattern_cause=GUESSES[guess], reason=reason, check=check, changes={})  # It has no figures.


def _guess(verdict: SpeedVerdict, hints: Hints) -> str:
    if verdict.pattern == 'sawtooth':
        return 'sawtooth'
    if verdict.trend == 'faster' and hints.cudnn_failed:
        return 'plans'
    if hints.unshuffled:
        return 'unshuffled'
    if verdict.trend == 'faster' and verdict.pattern == 'drift' and not hints.no_cudnn:
        return 'plans'
    return 'bare_log'
