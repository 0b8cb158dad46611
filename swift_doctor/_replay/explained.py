"""`explain --replay`: the facts of a run, with the micro-batches that a replay adds to them."""
from __future__ import annotations

from .._catalogue import say
from ..errors import DoctorError
from ..explain._diagnosis import diagnose
from ..explain._findings import Diagnosis
from ..explain._pipeline import read_run
from ..runs._facts import ReplayedBatches
from ..runs._reading import origin_of
from ..runs.discovery import Sources
from .attempt import one_attempt
from .batches import as_table, work_of
from .environment import Tell
from .past import past_run
from .places import Moved


def diagnose_with_replay(sources: Sources, moved: Moved, tell: Tell) -> Diagnosis:
    with one_attempt(sources, tell) as files:
        run = read_run(files)
        if files.paths == sources.paths:
            run = run._replace(origin=origin_of(sources))  # Standard input keeps its name.
        if run.ranks:
            tell(say('past.has_records'))
            return diagnose(run)
        return diagnose(run._replace(replayed=_replayed_batches(files, moved, tell)))


def _replayed_batches(sources: Sources, moved: Moved, tell: Tell) -> ReplayedBatches:
    """A replay that is in doubt would give figures that only look measured, so that is an error."""
    with past_run(sources, moved, tell) as past:
        replay = past.replay
        replay.encode_all(tell)
        batches = past.batches()
        if not len(batches.step):
            raise DoctorError(say('order.no_steps'))
        if past.verdict.doubts:
            raise DoctorError(say('past.in_doubt', doubts=' '.join(past.verdict.doubts)))
        for remark in past.remarks():
            tell(remark)
        table = as_table(batches, work_of(batches, replay.train.rows, replay.layout))
        return ReplayedBatches(table, replay.order.logging_steps, replay.schedule.group_size)
