"""Where to look in a run whose records do not have the fatal rows: at which steps, or in evaluation, on which rank."""
from __future__ import annotations

import math
from typing import NamedTuple

from .._data_catalogue import say
from .._replay.replay import Replay
from ..errors import DoctorError
from ..explain._clues import Clue
from ..explain._replayed import suspect_steps
from ..runs._facts import RunFacts


class Suspects(NamedTuple):
    steps: range  # for evaluation, the one before it
    rank: int | None = None
    is_validation: bool = False
    notes: tuple[str, ...] = ()


def require_fatal_batch(run: RunFacts, failure: Clue | None) -> None:
    """It is asked before the replay, which takes a while."""
    if failure is None and any(log.finished or log.total and log.step == log.total for log in run.logs):
        if not any(log.evaluating for log in run.logs):
            raise DoctorError(say('rows.no_failure'))
    if failure is not None and failure.phase in ('setup', 'save'):
        raise DoctorError(say('rows.not_on_a_batch', phase=failure.phase))


def find_suspects(run: RunFacts, failure: Clue | None, replay: Replay) -> Suspects:
    order, rank = replay.order, None if failure is None else failure.rank
    notes: tuple[str, ...] = (say('suspects.log_ends'), ) if failure is None else ()
    done = max([replay.schedule.resumed_at, *(log.step or 0 for log in run.logs)])
    if failure is not None and failure.phase == 'eval':
        step = done if failure.step is None else failure.step
        return Suspects(range(step, step + 1), rank, is_validation=True)
    is_placed = failure is not None and (failure.cause.spreads or bool(run.ranks))
    if not is_placed and (any(log.evaluating for log in run.logs) or _lacks_evaluation(run, replay, done)):
        return Suspects(range(done, done + 1), rank, True, (*notes, say('suspects.evaluation_due', step=done)))
    steps = suspect_steps(run, failure, order.logging_steps, replay.schedule.resumed_at + 1)
    steps = range(steps.start, min(steps.stop, order.last_step + 1))
    if not steps:
        raise DoctorError(say('suspects.after_last_step'))
    if len(steps) > 1:
        notes += (say('suspects.range', every=order.logging_steps, first=steps[0], last=steps[-1]), )
    return Suspects(steps, rank, notes=notes)


def _lacks_evaluation(run: RunFacts, replay: Replay, step: int) -> bool:
    """Whether one was due after that step and no log has it. Then the next step cannot have begun."""
    values, order = replay.settings.values, replay.order
    if step <= replay.schedule.resumed_at or not replay.loaded.validation or values.get('eval_delay'):
        return False
    strategy, every = str(values.get('eval_strategy')).lower(), values.get('eval_steps')
    if strategy.endswith('epoch'):
        every = replay.schedule.steps_an_epoch(order.batches_an_epoch)
    elif not strategy.endswith('steps') or not isinstance(every, (int, float)) or every <= 0:
        return False
    is_due = step == order.total_steps or step % math.ceil(every if every >= 1 else every * order.total_steps) == 0
    return is_due and not any(step in log.steps.evaluations for log in run.logs)
