"""From the facts of a run to its findings. It opens no file, asks no OS and composes no sentence."""
from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ..runs._facts import Recovery, RunFacts
from ._blame import Blame, weigh_clues
from ._clues import Clue, Situation
from ._findings import Diagnosis, Failure, Figure, Finding, SpeedVerdict, likely, shown
from ._history import compare_with_history
from ._replayed import compare_with_replay
from ._speed import Hints, judge_speed
from ._table import CAUSES, headline, that_apply
from ._timeline import best_timeline

_LISTED_RANKS = 8  # One node's.


def diagnose(run: RunFacts) -> Diagnosis:
    return conclude(run, weigh_clues(run))


def conclude(run: RunFacts, blame: Blame) -> Diagnosis:
    blamed, timeline = blame.chosen, best_timeline(run)
    speed = judge_speed(timeline, _hints(run, blamed))
    totals = [*(rank.attempt.max_steps for rank in run.ranks), *(log.total for log in run.logs)]
    return Diagnosis(
        origin=run.origin,
        state=_state(run, blamed),
        step=_last_step(run),
        max_steps=next(filter(None, totals), None),
        timeline=timeline,
        speed=speed,
        failure=None if blamed is None else describe(blamed, _situation(run, blamed), _details(run, blamed, speed)),
        recoveries=_recoveries(run),
        notes=tuple(_notes(run, blame.clues, blamed)))


def describe(blamed: Clue, situation: Situation, details: Iterable[Finding]) -> Failure:
    return Failure(
        kind=blamed.cause.kind,
        headline=headline(blamed.cause),
        evidence=blamed.evidence,
        step=blamed.step,
        step_is_exact=blamed.step is not None and blamed.step_is_exact,
        phase=blamed.phase,
        micro=blamed.micro,
        rank=blamed.rank,
        meaning=that_apply(blamed.cause.meaning, situation),
        details=tuple(details),
        remedies=that_apply(blamed.cause.remedies, situation))


def _situation(run: RunFacts, blamed: Clue) -> Situation:
    return Situation(blamed.phase, has_records=bool(run.ranks), folders=run.origin.folders)


def _details(run: RunFacts, blamed: Clue, speed: SpeedVerdict) -> Iterator[Finding]:
    if blamed.cause.comes_from_new_shapes and speed.cause == 'new_shapes':
        yield likely('detail.related_to_speed')
    if blamed.detail is not None:
        yield blamed.detail
    yield from compare_with_history(blamed, run.ranks)
    if run.replayed is not None:
        yield from compare_with_replay(run, blamed, run.replayed)


def _hints(run: RunFacts, blamed: Clue | None) -> Hints:
    arguments = run.arguments
    loader_shuffles = arguments.train_dataloader_shuffle and not arguments.streaming
    logs_other_attention = any(log.uses_other_attention for log in run.logs)
    return Hints(
        unshuffled=not arguments.dataset_shuffle and not loader_shuffles,
        no_cudnn=logs_other_attention or arguments.attn_impl.startswith(('flash', 'eager')),
        cudnn_failed=blamed is not None and blamed.cause.comes_from_new_shapes)


def _state(run: RunFacts, blamed: Clue | None) -> str:
    if any(rank.attempt.alive for rank in run.ranks):
        return 'running'
    if blamed is not None and blamed.cause.ends_run:
        return 'failed'
    records_end = any(rank.attempt.ended for rank in run.ranks)
    log_ends = any(log.finished or (log.total and log.step == log.total) for log in run.logs)
    return 'finished' if records_end or log_ends else 'unfinished'


def _last_step(run: RunFacts) -> int | None:
    recorded = [int(rank.steps.column('step')[-1]) for rank in run.ranks if len(rank.steps.table)]
    return max([*recorded, *(log.step for log in run.logs if log.step is not None)], default=None)


def _recoveries(run: RunFacts) -> tuple[Recovery, ...]:
    recorded = tuple(recovery for rank in run.ranks for recovery in rank.steps.recoveries)
    return recorded or tuple(log.recovery for log in run.logs if log.recovery is not None)


def _notes(run: RunFacts, clues: Sequence[Clue], blamed: Clue | None) -> Iterator[Finding]:
    if missing := _missing_ranks(run):
        listed: Figure = missing[:_LISTED_RANKS]
        if len(missing) > _LISTED_RANKS:
            listed = shown('join.shortened', items=listed)
        yield shown('note.missing_ranks', ranks=listed)
    for cause in CAUSES:
        if blamed is not None and cause is blamed.cause:
            note = cause.note_as_failure and cause.note_as_failure(run)
        else:
            note = cause.note_otherwise and cause.note_otherwise(run, [clue for clue in clues if clue.cause is cause])
        if note:
            yield note
    if not run.ranks and not clues and all(log.step is None and not log.finished for log in run.logs):
        yield shown('note.no_training')


def _missing_ranks(run: RunFacts) -> tuple[int, ...]:
    world_size = run.ranks[0].world_size if run.ranks else 0
    return tuple(sorted(set(range(world_size)) - {rank.number for rank in run.ranks}))
