"""Joins reading to diagnosis. The rest of swift-doctor starts here."""
from __future__ import annotations

from collections.abc import Sequence

from ..runs._facts import RunFacts
from ..runs._reading import facts_of, read_facts
from ..runs.discovery import Sources
from ..runs.records import Rank
from ._blame import weigh_clues
from ._clues import Clue
from ._diagnosis import diagnose
from ._findings import Diagnosis
from ._table import SIGNS


def diagnose_files(sources: Sources) -> Diagnosis:
    return diagnose(read_run(sources))


def read_run(sources: Sources) -> RunFacts:
    return read_facts(sources, SIGNS)


def failure_of(run: RunFacts) -> Clue | None:
    """The cause, with its step, phase and rank, by records and logs. It does not judge the speed."""
    return weigh_clues(run).chosen


def recorded_failure(ranks: Sequence[Rank]) -> Clue | None:
    """The cause, with its step, phase, rank and micro-batch, by the records alone. It does not judge the speed."""
    return weigh_clues(facts_of(ranks, [], SIGNS)).chosen
