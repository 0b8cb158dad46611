"""What only a series of attempts shows: whether the failure follows the data."""
from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from swift_patch.diagnostics._schema import PAUSE_FUNCTIONS, STAGE_FUNCTIONS
from ..runs._facts import RunFacts
from ._clues import Clue
from ._effects import same_rows
from ._findings import Series, likely, shown

_OF_ANY_ATTEMPT = ('output_dir', 'resume_from_checkpoint', 'logging_dir', 'run_name')
_SAME_DISTANCE_SHARE = 0.05  # A leak, a cache or a time limit runs out after about as many steps, not exactly.


class Outcome(NamedTuple):
    run: RunFacts
    blamed: Clue | None
    state: str
    step: int | None  # the last one finished


class _Fall(NamedTuple):
    """A failure whose step is known, and the start that it came from."""
    run: RunFacts
    clue: Clue
    start: int
    step: int


def changed_flags(before: RunFacts, after: RunFacts) -> dict[str, tuple[str | None, str | None]]:
    if before.launch is None or after.launch is None:
        return {}
    old = {name: ' '.join(words) for name, words in before.launch.flags.items()}
    new = {name: ' '.join(words) for name, words in after.launch.flags.items()}
    names = (name for name in {**new, **old} if name not in _OF_ANY_ATTEMPT)
    return {name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)}


def judge_series(outcomes: Sequence[Outcome]) -> Series | None:
    """Of the last failure, and of those like it before."""
    falls = _falls(outcomes)
    if len(falls) < 2:
        return None
    count, starts, steps = len(falls), sorted({each.start for each in falls}), {each.step for each in falls}
    distances = [each.step - each.start for each in falls]
    if all(each.clue.phase in PAUSE_FUNCTIONS for each in falls):
        return Series('pause', False, shown('series.in_pause', count=count))
    if all(map(_may_be_in_pause, falls)):
        return Series('pause', False, likely('series.at_pause', count=count))
    if all(_may_be_in_pause(each, if_unknown=True) for each in falls):
        return None
    if any(each.clue.phase in PAUSE_FUNCTIONS for each in falls):
        return None
    if len(steps) == 1 and len(starts) == 1:
        return Series('same_start', None, shown('series.same_start', count=count, step=min(steps)))
    if len(steps) == 1 and all(same_rows(each.run.launch, falls[-1].run.launch) for each in falls):
        return Series('same_step', True, likely('series.same_step', count=count, step=min(steps), starts=tuple(starts)))
    spread = max(distances) - min(distances)
    if len(steps) > 1 and spread <= _SAME_DISTANCE_SHARE * max(distances) and 2 * spread < starts[-1] - starts[0]:
        return Series('same_distance', False, likely('series.same_distance', count=count, distance=distances[-1]))
    return None


def _falls(outcomes: Sequence[Outcome]) -> list[_Fall]:
    """A folder without its console log shows where an attempt failed, and not how. That counts as the same way."""
    failed = [(each.run, each.blamed) for each in outcomes if each.blamed is not None]
    kinds = [clue.cause.kind for _, clue in failed]
    alike = {None, next(filter(None, reversed(kinds)), None)}
    falls = [
        _Fall(run, clue, run.start, clue.step) for (run, clue), kind in zip(failed, kinds)
        if kind in alike and run.start is not None and clue.step and clue.step_is_exact
    ]
    return falls if falls and falls[-1].run is failed[-1][0] else []


def _may_be_in_pause(fall: _Fall, if_unknown: bool = False) -> bool:
    """Without records or a traceback, a pause cannot be told from the step after it, unless it has left its result."""
    run, clue, done = fall.run, fall.clue, fall.step - 1
    if clue.phase in PAUSE_FUNCTIONS:
        return True
    is_in_a_step = any(f':{function}: ' in clue.stacks for function in STAGE_FUNCTIONS.values())
    if run.ranks or clue.cause.spreads or is_in_a_step or done <= fall.start:
        return False
    has_passed = {
        'eval': any(done in log.steps.evaluations and not log.evaluating for log in run.logs),
        'save': any(each.step == done and each.is_whole for each in run.checkpoints or ()),
    }
    due = (pause for pause, every in run.intervals.items() if (done % every == 0 if every else if_unknown))
    return any(not has_passed[pause] for pause in due)
