"""The verdict on speed: the trend, and how much of it each cause accounts for."""
from __future__ import annotations

import numpy as np
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from .attribution import Parts, attribute
from .timeline import Timeline
from .trend import MIN_ENTRIES, find_trend, wearing_off

JITTER_SECONDS = 0.025  # A busy host moves a step by this much, with no cause in the run.
_RECORD_IT = 'run it patched (`swift-doctor apply`): the records measure each cause.'
# For a bare log: the cause, why it is likely, and the check that would settle it.
_GUESSES = {
    'sawtooth': ('data_order', 'it falls and jumps back regularly, as batches sorted by length do.',
                 'with `--group_by_length false` the teeth go.'),
    'unshuffled': ('data_order', 'the data was not shuffled, so the order of the file decides the lengths.',
                   'with `--train_dataloader_shuffle true` the trend goes.'),
    'plans': ('new_shapes', 'cuDNN attention builds a plan for each new batch shape, and new shapes get rarer. It is '
              'not data order: shuffled rows cannot get steadily shorter.',
              'with `--attn_impl flash_attn`, or patched, it is fast from step 1; a resumed stock run is slow again.'),
    'none': ('unexplained', 'a log has no lengths, data wait or times by rank to tell the causes apart.', _RECORD_IT),
}


@dataclass
class Speed:
    trend: str
    entries: int
    seconds: float | None = None  # the mean step
    pattern: str | None = None
    pattern_cause: str | None = None
    before: float | None = None
    after: float | None = None
    steps: tuple[int, int] | None = None  # the first and the last of the steps that `after` describes
    period: float | None = None  # of a sawtooth, in steps
    changes: dict[str, float] = field(default_factory=dict)  # by cause, in seconds a step; they add up to the change
    length_changes: dict[str, float] = field(default_factory=dict)
    slow_rank: int | None = None
    measured: bool = False  # False: the cause is only likely
    reason: str | None = None
    check: str | None = None
    standing_costs: dict[str, float] = field(default_factory=dict)  # large shares of the mean step, trend or not
    parts: Parts = field(default_factory=Parts)

    @property
    def cause(self) -> str | None:
        return self.pattern_cause if self.trend in ('faster', 'slower') else None


def judge_speed(timeline: Timeline, hints: Collection[str] = ()) -> Speed:
    """`hints`: `unshuffled`, `no_cudnn`, `cudnn_failed`."""
    total, steps = timeline.total, timeline.steps
    parts = attribute(timeline) if len(total) >= MIN_ENTRIES else Parts()
    trend = find_trend(steps, total)
    if trend.pattern is None and 'new_shapes' in parts.causes:
        trend = wearing_off(total, parts.causes['new_shapes']) or trend
    speed = Speed(trend.direction, len(total), pattern=trend.pattern, measured=timeline.data_wait is not None)
    if len(total):
        speed.seconds = float(
            np.average(total, weights=np.diff(steps, prepend=steps[0] - 1) if not speed.measured else None))
    if trend.direction == 'unknown':
        return speed
    speed.parts = parts
    shares = {cause: float(values.mean() / total.mean()) for cause, values in parts.causes.items()}
    speed.standing_costs = {cause: share for cause, share in shares.items() if cause != 'data_order' and share > 0.2}
    if parts.lag is not None and 'slow_rank' in speed.standing_costs:
        speed.slow_rank = timeline.ranks[int(parts.lag.mean(1).argmax())]
    if trend.before is None or trend.after is None:
        return speed
    steady = replace(speed, trend='steady', pattern=None)

    def change(values: np.ndarray) -> float:
        return float(values[trend.after].mean() - values[trend.before].mean())

    # A hiccup that nothing accounts for would otherwise be counted as part of the change.
    rest = total - np.sum(list(parts.causes.values()), axis=0)
    rest = rest.clip(max=np.sort(rest)[-1 - max(1, len(rest) // 100)])
    speed.changes = {cause: change(values) for cause, values in {**parts.causes, 'unexplained': rest}.items()}
    speed.length_changes = {name: change(values) for name, values in parts.lengths.items()}
    speed.before = float(sum(values[trend.before].mean() for values in [*parts.causes.values(), rest]))
    speed.after = speed.before + sum(speed.changes.values())
    speed.steps = int(steps[trend.after[0]]), int(steps[trend.after[-1]])
    speed.period = trend.period and trend.period * float(np.median(np.diff(steps)))
    direction = -1 if trend.direction == 'faster' else 1
    speed.pattern_cause = max(speed.changes, key=lambda cause: direction * speed.changes[cause])
    if speed.pattern_cause == 'unexplained' and abs(speed.after - speed.before) < JITTER_SECONDS and speed.measured:
        return steady
    if parts.lag is not None and speed.pattern_cause == 'slow_rank':
        speed.slow_rank = timeline.ranks[int(np.argmax([direction * change(lag) for lag in parts.lag]))]
    if not speed.measured:
        _qualify(speed, timeline, hints)
    return speed


def _qualify(speed: Speed, timeline: Timeline, hints: Collection[str]) -> None:
    if timeline.work is not None or speed.pattern_cause == 'eval_or_save':
        speed.reason = 'that fits the logged means best; they have no data wait and no times by rank.'
        speed.check = 'give `swift-doctor explain` the run folder of a patched run.'
        return
    guess = 'none'
    if speed.pattern == 'sawtooth':
        guess = 'sawtooth'
    elif 'unshuffled' in hints and not (speed.trend == 'faster' and 'cudnn_failed' in hints):
        guess = 'unshuffled'
    elif speed.trend == 'faster' and ('cudnn_failed' in hints or speed.pattern == 'drift' and 'no_cudnn' not in hints):
        guess = 'plans'
    speed.pattern_cause, speed.reason, speed.check = _GUESSES[guess]
    speed.changes = {}  # A guess has no figures.
