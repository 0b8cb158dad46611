"""Finds the clues to a failure in the facts of a log."""
from __future__ import annotations

import re
from collections.abc import Iterator

from swift_patch.diagnostics._schema import PAUSE_FUNCTIONS, STAGE_FUNCTIONS
from ..runs._facts import NONFINITE_LOSS_WEIGHT, BadMetrics, LogFacts, LoggedError
from . import _causes
from ._clues import Clue
from ._findings import quote, shown
from ._table import CATCH_ALL, INNERMOST_FRAMES, classify

# The first that a traceback shows counts: evaluation calls the functions of training too.
_PHASE_FUNCTIONS = {
    'eval': (PAUSE_FUNCTIONS['eval'], 'evaluation_loop', 'prediction_step'),
    'save': (PAUSE_FUNCTIONS['save'], 'save_model', 'save_pretrained'),
    'train': (STAGE_FUNCTIONS['sync'], STAGE_FUNCTIONS['forward'], STAGE_FUNCTIONS['backward'], 'backward'),
}
_OVERFLOW_STEPS = 20  # float16 halves its loss scale at each overflow, so it has found one within so many steps.
_RECENT_METRIC_LINES = 3  # Two strides of one step show that every step is logged.
_RECENT_BARS = 200  # A cut further back says nothing about the end.
# tqdm prints at least every ten seconds, so a silence over that many steps and seconds was cut out by the user.
_GAP_STEPS, _GAP_SECONDS = 10, 600


def log_clues(log: LogFacts) -> Iterator[Clue]:
    for error in log.errors:
        if clue := _from_error(error, log):
            yield _placed(clue, log)
    for stall in log.stalls:
        yield _placed(Clue(_causes.STALL, quote(''), stall.rank, stacks=stall.stacks), log)
    if log.nonfinite is not None:
        yield Clue(_causes.NAN, quote(log.nonfinite.line), log.nonfinite.rank, *log.nonfinite.place)
    elif log.bad_metrics is not None and _is_more_than_overflows(log.bad_metrics, log):
        yield Clue(_causes.NAN, quote(log.bad_metrics.first_line), step=log.bad_metrics.first_step, phase='train')
    if log.finished:
        return
    if log.returned_at is not None:  # Such a file does not show the phase.
        yield _with_step(Clue(_causes.RAISED, shown('evidence.summary_only', log=log.name, step=log.returned_at)), log)
    if log.cpu_reason is not None:
        yield _placed(Clue(_causes.CPU_FALLBACK, quote(log.cpu_reason)), log)


def _from_error(error: LoggedError, log: LogFacts) -> Clue | None:
    is_any_error = error.sign in CATCH_ALL.signs
    if is_any_error and not (error.frames or error.stands_alone):  # a word in somebody's sentence
        return None
    innermost = 'File "'.join(error.frames.split('File "')[-INNERMOST_FRAMES:])
    cause = classify(error.line if is_any_error else f'{error.matched}\n{error.line}', innermost)
    if cause.is_catch_all and not is_any_error:  # The sign of a cause, without the frames that it needs.
        return None
    detail = cause.detail(error, log) if cause.detail else None
    clue = Clue(cause, quote(error.line), error.rank, phase=_phase(error.frames), stacks=error.frames, detail=detail)
    # A patched rank says where it was. A run on one rank has no prefix to say who speaks.
    rank = 0 if error.rank is None and len(log.stops) == 1 else error.rank
    if rank is None or rank not in log.stops:
        return clue
    place = log.stops[rank]
    return clue._replace(rank=rank, step=place.step, phase=place.phase, micro=place.micro)


def _phase(frames: str) -> str | None:
    for phase, functions in _PHASE_FUNCTIONS.items():
        if re.search(rf'in (?:{"|".join(functions)})\b', frames):
            return phase
    return None


def _is_more_than_overflows(bad: BadMetrics, log: LogFacts) -> bool:
    """A few float16 overflows are normal, and so is a row of them at the start, while the loss itself is sound."""
    if bad.weight < NONFINITE_LOSS_WEIGHT:
        return False
    is_start = not log.finished and (bad.first_step or 0) <= 1 and (log.step or 0) <= _OVERFLOW_STEPS
    return bad.weight > _OVERFLOW_STEPS or not (is_start and bad.first_loss_is_sound)


def _placed(clue: Clue, log: LogFacts) -> Clue:
    """A clue that does not say where it happened is at the end of the log."""
    if clue.step is not None or clue.phase == 'setup':
        return clue
    return _with_step(clue._replace(phase=clue.phase or _last_phase(clue, log)), log)


def _last_phase(clue: Clue, log: LogFacts) -> str | None:
    if log.step is None:
        return 'setup' if clue.stacks and 'inner_training_loop' not in clue.stacks else None
    if log.evaluating:
        return 'eval'
    return None if log.step == log.total else 'train'


def _with_step(clue: Clue, log: LogFacts) -> Clue:
    if log.step is None or not _shows_every_step(log):
        return clue
    is_between_steps = clue.phase in PAUSE_FUNCTIONS or log.step == log.total
    return clue._replace(step=log.step if is_between_steps else log.step + 1, step_is_exact=not _has_gaps(log))


def _shows_every_step(log: LogFacts) -> bool:
    recent = log.steps.metrics.steps[-_RECENT_METRIC_LINES:]
    strides = {later - earlier for earlier, later in zip(recent, recent[1:])}
    return log.steps.bars.step is not None or log.returned_at is not None or strides == {1}


def _has_gaps(log: LogFacts) -> bool:
    points = list(zip(log.steps.bars.steps[-_RECENT_BARS:], log.steps.bars.elapsed[-_RECENT_BARS:]))
    return any(next_step - step > _GAP_STEPS and next_time - time > _GAP_SECONDS
               for (step, time), (next_step, next_time) in zip(points, points[1:]))
