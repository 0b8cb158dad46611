"""Did the step time change, and how? Tests run on block means, because neighbouring steps are not independent."""
from __future__ import annotations

import numpy as np
from dataclasses import dataclass

MIN_ENTRIES = 10
MIN_CHANGE = 1.10  # A smaller change is steady, however certain it is.
SIGNIFICANCE = 0.002


@dataclass
class Trend:
    direction: str  # faster | slower | steady | unknown
    pattern: str | None = None  # drift | jump; or, in a steady run, sawtooth | episode
    before: np.ndarray | None = None  # the two sets of entries that the pattern sets against each other
    after: np.ndarray | None = None
    period: float | None = None  # of a sawtooth, in entries


def find_trend(steps: np.ndarray, seconds: np.ndarray) -> Trend:
    count = len(seconds)
    if count < MIN_ENTRIES:
        return Trend('unknown')
    ordered = np.sort(seconds)
    seconds = seconds.clip(max=ordered[-1 - max(1, count // 100)])  # One hiccup must not make or mask a trend.
    teeth = _teeth(seconds)
    if teeth is None:
        blocks = np.array_split(np.arange(count), int(np.clip(count // 5, MIN_ENTRIES, 20) if count < 1000 else 40))
    else:  # Only whole teeth are comparable.
        groups = np.array_split(np.arange(len(teeth)), min(len(teeth), 40))
        blocks = [np.concatenate([teeth[i] for i in group]) for group in groups]
    trend = _level_change(steps, seconds, blocks, whole_blocks=teeth is not None)
    if teeth is not None:
        trend.period = float(np.median([len(tooth) for tooth in teeth]))
        if trend.pattern is None:
            short = np.concatenate([tooth[-max(1, len(tooth) // 4):] for tooth in teeth])
            long = np.concatenate([tooth[:max(1, len(tooth) // 4)] for tooth in teeth])
            return Trend('steady', 'sawtooth', short, long, trend.period)
    return trend if trend.pattern else _episode(seconds, blocks) or trend


def wearing_off(seconds: np.ndarray, cost: np.ndarray) -> Trend | None:
    """New shapes get rarer by their nature, so a fall that their cost accounts for needs no test of significance."""
    before, after = np.arange(max(3, round(0.15 * len(seconds)))), np.arange(len(seconds) // 2, len(seconds))
    fall, saved = (values[before].mean() - values[after].mean() for values in (seconds, cost))
    return Trend('faster', 'drift', before, after) if saved > 0.6 * fall > 0.15 * seconds[after].mean() else None


def _p_value(t: float, freedom: int) -> float:
    from scipy.special import stdtr
    return float(2 * stdtr(freedom, -abs(t)))


def _correlation_p(x: np.ndarray, y: np.ndarray) -> float:
    r = _correlation(x, y)
    return _p_value(r * np.sqrt((len(x) - 2) / max(1 - r * r, 1e-12)), len(x) - 2)


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.


def _best_split(values: np.ndarray, margin: int) -> int:
    """Where two levels fit best."""
    sizes = np.arange(1, len(values))
    gain = np.cumsum(values - values.mean())[:-1]**2 / (sizes * (len(values) - sizes))
    return margin + int(np.argmax(gain[margin - 1:len(values) - margin]))


def _level_change(steps: np.ndarray, seconds: np.ndarray, blocks: list[np.ndarray], whole_blocks: bool) -> Trend:
    if len(blocks) < 4:
        return Trend('steady')
    levels, order = np.log([seconds[block].mean() for block in blocks]), np.arange(len(blocks))
    split = _best_split(levels, 2)
    p_jump = _correlation_p((order >= split).astype(float), levels) * (len(blocks) - 3)
    p_drift = 2 * min(_correlation_p(order, levels), _correlation_p(np.log1p(order), levels))
    curve = np.sqrt([steps[block].mean() - steps[0] for block in blocks])
    drift_error = np.sum((levels - np.polynomial.Polynomial.fit(curve, levels, 2)(curve))**2)
    at = blocks[split][0] if whole_blocks else _best_split(np.log(seconds), len(blocks[0]))
    two_levels = np.where(np.arange(len(seconds)) < at, seconds[:at].mean(), seconds[at:].mean())
    jump_error = np.sum((levels - np.log([two_levels[block].mean() for block in blocks]))**2)
    if jump_error < 0.6 * drift_error:
        pattern, before, after = 'jump', np.arange(blocks[0][0], at), np.arange(at, blocks[-1][-1] + 1)
    else:
        edge = max(1 if whole_blocks else 2, round(0.15 * len(blocks)))
        pattern, before, after = 'drift', np.concatenate(blocks[:edge]), np.concatenate(blocks[-edge:])
    ratio = seconds[after].mean() / seconds[before].mean()
    change = max(ratio, 1 / ratio)
    if min(p_jump, p_drift) < SIGNIFICANCE and change >= MIN_CHANGE:
        return Trend('slower' if ratio > 1 else 'faster', pattern, before, after)
    # With few steps, a large change that is not certain is no reason to say "steady".
    return Trend('unknown' if change > 1.4 and len(seconds) < 30 else 'steady')


def _teeth(seconds: np.ndarray) -> list[np.ndarray] | None:
    """The whole teeth of a sawtooth: jumps up at regular distances, with a steady fall between them."""
    levels = np.log(seconds)
    rises = np.diff(levels)
    lasting = np.append(rises[1:], 0) > -0.7 * rises  # A hiccup is over by the next step.
    span = np.ptp(np.percentile(levels, [5, 95]))
    for height in (0.5 * span, 0.6 * np.sort(rises)[-2]):
        starts = np.flatnonzero((rises > max(height, 0.15)) & lasting) + 1
        gaps = np.diff(starts)
        if not len(gaps) or (period := np.median(gaps)) < 4:
            continue
        regular = np.abs(gaps - period) <= max(1, 0.1 * period)
        teeth = [np.arange(start, start + gap) for start, gap in zip(starts[:-1][regular], gaps[regular])]
        covered = sum(map(len, teeth))
        if covered < max(0.5 * (len(seconds) - 2 * period), 0.3 * len(seconds), 12):
            continue
        if len(teeth) < 8 and np.median(rises[starts - 1]) < 0.45 * span:
            continue  # A few ripples on a larger change must not hide it.
        # The first step of a tooth is high by selection, so it cannot vouch for the fall.
        falls = [levels[tooth[1:]] for tooth in teeth]
        orders = np.hstack([[np.arange(len(fall)), fall.argsort().argsort()] for fall in falls])
        # Steps that pay a cost now and then, at random, also fall between rises, but in one go.
        gradual = np.median([-np.diff(fall).min() / (np.ptp(fall) + 1e-12) for fall in falls]) < 0.7
        if gradual and _correlation(*orders) < -0.6:
            return teeth
    return None


def _episode(seconds: np.ndarray, blocks: list[np.ndarray]) -> Trend | None:
    """A slow spell that ended, in a run that is otherwise level."""
    levels = np.log([np.median(seconds[block]) for block in blocks])
    excess = levels - np.median(levels)
    slow = np.flatnonzero(excess > max(np.log(1.3), 8 * np.median(np.abs(excess))))
    if len(slow) < 2 or np.ptp(slow) >= len(slow) or len(seconds) < 40:
        return None
    inside = np.concatenate([blocks[i] for i in slow])
    return Trend('steady', 'episode', np.setdiff1d(np.arange(len(seconds)), inside), inside)
