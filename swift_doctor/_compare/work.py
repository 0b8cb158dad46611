"""How much of a difference in step time comes from the work in a step: its rows, their lengths and their padding.

Each of these multiplies the time by a factor. The logarithmic mean of the two step times turns the logarithms of the
factors into seconds that add up, whichever run is called A.
"""
from __future__ import annotations

import math
from typing import NamedTuple

from .profile import Prices, Profile, Work

_ESTIMATE_ERROR = 1.1  # The rows of some steps may be this much longer or shorter than the mean of their dataset.
_LEAST_OF_STEP = 1e-3  # A fit may give all of a step to its padding, and no step takes no time.


class Factors(NamedTuple):
    """B's over A's, for one rank. What is not known of both is 1."""
    rows: float = 1.
    lengths: float = 1.
    padding: float = 1.
    imbalance: float = 1.


class WorkChange(NamedTuple):
    factors: Factors
    micro_batches: float  # as far as they bring more rows or fewer, and do not only split the same ones
    tokens: float | None  # of all ranks: B's over A's


class PricedWork(NamedTuple):
    seconds: dict[str, float]  # by the names of `Factors`
    is_measured: bool


def change_of_work(a: Profile, b: Profile) -> WorkChange:
    """Counts are set against counts, and estimates against estimates. Only where neither can be are they mixed."""
    if a.counted and b.counted:
        first, second, is_mixed = a.counted, b.counted, False
    elif a.nominal.tokens and b.nominal.tokens or not (a.counted or b.counted):
        first, second, is_mixed = a.nominal, b.nominal, False
    else:
        first, second, is_mixed = *_mixed(a, b), True
    rows, lengths, padding, imbalance = map(_ratio, first, second)
    if is_mixed and abs(math.log(lengths)) < math.log(_ESTIMATE_ERROR):
        lengths = 1.
    ranks, micro_batches = (
        _ratio(a.side.number_of(name), b.side.number_of(name))
        for name in ('world_size', 'gradient_accumulation_steps'))
    tokens = rows * lengths if first.tokens and second.tokens else None
    rows /= ranks
    return WorkChange(Factors(rows, lengths, padding, imbalance), sorted([1, micro_batches, rows])[1], tokens)


def _mixed(a: Profile, b: Profile) -> tuple[Work, Work]:
    """A count has the sequences inside a pack or a pair, where the arguments have one row. So rows go by arguments."""

    def by_arguments(profile: Profile) -> Work:
        work = profile.counted or profile.nominal
        rows = profile.nominal.rows or work.rows
        return Work(rows, work.tokens / rows if rows and work.tokens else None)

    return by_arguments(a), by_arguments(b)


def price_work(change: WorkChange, a: Profile, b: Profile, seconds: tuple[float, float]) -> PricedWork:
    """`seconds` are those of a step of A and of B, less what other causes account for.

    Prices are known only within a range. The work gets as much of the observed change as that range allows, so that
    slower work is claimed only beyond it. Without prices, twice the work accounts for up to twice the time.
    """
    observed, is_b_heavier = math.log(seconds[1] / seconds[0]), math.prod(change.factors) > 1
    # The heavier run has seen what long rows cost. From the lighter one, that would be a guess.
    prices = (b if is_b_heavier else a).prices
    if prices is None:
        logs = list(map(math.log, change.factors))
        bounds = [0, sum(logs)]
    else:
        logs = _by_prices(prices, change, is_b_heavier)
        bounds = [sum(_by_prices(prices.times(1 + sign * prices.error), change, is_b_heavier)) for sign in (-1, 1)]
    allowed = min(max(observed, min(bounds)), max(bounds))
    log_mean = (seconds[1] - seconds[0]) / observed if observed else seconds[0]
    # Factors that pull in opposite directions must not be blown up to meet a bound, so each moves by its size.
    correction = (allowed - sum(logs)) / (sum(map(abs, logs)) or 1)
    priced = {name: log_mean * (each + correction * abs(each)) for name, each in zip(Factors._fields, logs)}
    return PricedWork(priced, is_measured=prices is not None and bool(a.counted and b.counted))


def _by_prices(prices: Prices, change: WorkChange, are_of_b: bool) -> list[float]:
    """The logarithm of what each factor does to a step. Each further micro-batch has the fixed cost again."""
    sign = -1 if are_of_b else 1
    rows, lengths, padding, imbalance = (factor**sign for factor in change.factors)
    after_lengths = rows * lengths * (prices.linear + prices.quadratic * lengths)
    after_padding = after_lengths * padding
    if padding < 1 < prices.padding:  # The cost of its own padding is known. It can exceed that of tokens.
        gone = min(1, prices.padding * (1 - padding) / (prices.padding - 1))
        after_padding = after_lengths - rows * lengths * gone * prices.for_padding
    stages = [rows * (prices.linear + prices.quadratic), after_lengths, after_padding, after_padding * imbalance]
    fixed = prices.fixed * change.micro_batches**sign
    step = prices.fixed + prices.linear + prices.quadratic
    seconds = [step, *(max(fixed + stage, _LEAST_OF_STEP * step) for stage in stages)]
    return [sign * math.log(after / before) for before, after in zip(seconds, seconds[1:])]


def _ratio(a: float | None, b: float | None) -> float:
    return b / a if a and b and min(a, b) > 0 else 1.
