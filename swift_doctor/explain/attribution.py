"""Splits each step's time among its causes.

Waiting for data, evaluation and saving are measured. What lengths and new shapes cost is fitted, and mainly from the
differences between neighbouring steps: a drift that merely coincides with a drift in lengths stays unexplained.
"""
from __future__ import annotations

import numpy as np
from dataclasses import dataclass, field

from .timeline import Timeline

BLOCK = 8
MOST_FITTED = 200_000


@dataclass
class Parts:
    """Seconds for each entry of the timeline."""
    causes: dict[str, np.ndarray] = field(default_factory=dict)
    lengths: dict[str, np.ndarray] = field(default_factory=dict)  # `data_order`, in its three parts
    lag: np.ndarray | None = None  # [rank, entry]: own time that the rank's batches do not account for


def attribute(timeline: Timeline) -> Parts:
    parts = Parts({'eval_or_save': timeline.pauses})
    compute = timeline.seconds
    if timeline.data_wait is not None:
        parts.causes['data_loading'] = timeline.data_wait
        compute = compute - timeline.data_wait
    if timeline.work is None:
        return parts
    work, entries = timeline.work, np.arange(len(compute))
    straggle, most = np.zeros(len(compute)), 1.
    if timeline.own_seconds is not None and len(work) > 1:
        parts.lag = _lag(work, timeline.own_seconds)
        straggle = parts.lag.max(0)
        # A slow device is as slow in backward, where the ranks cannot be told apart.
        most = max(1., 1.2 * float(np.median(compute) / max(np.median(timeline.own_seconds.min(0)), 1e-9)))
    slowest = work[..., 2].argmax(0)
    for _ in range(2 if len(work) >
                   1 else 1):  # A step costs what its slowest rank costs, and the fit says which it is.
        features = work[slowest, entries].astype(float)
        prices = _fit_through_drift(np.column_stack([features, straggle, np.ones(len(compute))]), compute, most)
        slowest = (work @ prices[:5].astype(work.dtype)).argmax(0)
    tokens, squares, padded, area, new_shapes = features.T
    parts.lengths = {
        'tokens': (prices[0] + prices[2]) * tokens,
        'squared_lengths': (prices[1] + prices[3]) * squares,
        'padding': prices[2] * (padded - tokens) + prices[3] * (area - squares),
    }
    if tokens.any():
        parts.causes.update(data_order=np.sum(list(parts.lengths.values()), axis=0), new_shapes=prices[4] * new_shapes)
    if parts.lag is not None:
        parts.causes['slow_rank'] = prices[5] * straggle
    return parts


def _solve(x: np.ndarray, y: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Least squares with 0 <= coefficient <= upper, on the small triangular form of the problem."""
    from scipy.optimize import lsq_linear
    scale = np.linalg.norm(x, axis=0)
    used, result = scale > 1e-12, np.zeros(x.shape[1])
    r = np.asarray(np.linalg.qr(np.column_stack([x[:, used] / scale[used], y]), mode='r'))
    result[used] = lsq_linear(r[:, :-1], r[:, -1], (0, upper[used] * scale[used]), method='bvls').x / scale[used]
    return result


def _huber_weights(residuals: np.ndarray) -> np.ndarray:
    size = np.abs(residuals - np.median(residuals))
    return np.sqrt(np.minimum(1, (3 * np.median(size) + 1e-12) / (size + 1e-12)))


def _block_means(values: np.ndarray) -> np.ndarray:
    starts = np.arange(0, max(len(values) - BLOCK // 2, 1), BLOCK)
    sizes = np.diff(starts, append=len(values))
    return np.repeat((np.add.reduceat(values, starts).T / sizes).T, sizes, axis=0)


def _fit_through_drift(x: np.ndarray, y: np.ndarray, most_straggle: float) -> np.ndarray:
    """A random-effects fit: block means count only as far as the model accounts for them."""
    upper = np.array([np.inf] * 5 + [most_straggle, np.inf])
    x_means, y_means = _block_means(x), _block_means(y)
    x_within, y_within = x - x_means, y - y_means
    x_within[:, 5] = 0  # The straggle is smoothed, so its steps are artefacts.
    trust, weights, blocks = 0.02, np.ones(len(y)), len(y) / BLOCK
    for _ in range(4):
        prices = _solve((x_within + trust * x_means) * weights[:, None], (y_within + trust * y_means) * weights, upper)
        within, between = y_within - x_within @ prices, y_means - x_means @ prices
        weights = _huber_weights(within)
        # A drift makes the blocks move together, so they weigh as a handful however many they are.
        trust = np.std(within * weights) / (np.sqrt(BLOCK * np.mean(between**2)) + 1e-12) * min(1, np.sqrt(8 / blocks))
        trust = float(np.clip(trust, 1e-3, 1))
    return prices


def _lag(work: np.ndarray, own_seconds: np.ndarray) -> np.ndarray:
    ranks, count = own_seconds.shape
    stride = max(1, ranks * count // MOST_FITTED)
    x = np.column_stack([work[:, ::stride].reshape(-1, work.shape[-1]), np.ones(own_seconds[:, ::stride].size)])
    y, weights = own_seconds[:, ::stride].reshape(-1), np.ones(len(x))
    for _ in range(3):
        prices = _solve(x * weights[:, None], y * weights, np.full(x.shape[1], np.inf))
        weights = _huber_weights(y - x @ prices)
    excess = own_seconds - work @ prices[:-1].astype(work.dtype)
    excess -= np.sort(excess, axis=0)[(ranks - 1) // 2] if ranks > 2 else excess.mean(0)
    blocks = np.array_split(excess, int(np.clip(count // 5, 1, 40)), axis=1)
    lag = np.concatenate([np.broadcast_to(np.median(block, 1, keepdims=True), block.shape) for block in blocks], axis=1)
    return lag - np.sort(lag, axis=0)[(ranks - 1) // 2]
