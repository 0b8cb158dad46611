"""Reads everything that the user gave and diagnoses it, giving the public `Report`."""
from __future__ import annotations

from collections.abc import Sequence

from ..runs._reading import read_facts, read_files
from ..runs.discovery import Sources, discover
from ..runs.logs import Log
from ..runs.records import Rank
from ._blame import weigh_clues
from ._conversions import to_report
from ._diagnosis import conclude
from ._public_types import Report
from ._table import SIGNS


def read_run(sources: Sources) -> tuple[list[Rank], list[Log]]:
    return read_files(sources)


def explain(paths: Sequence[str]) -> Report:
    sources = discover(paths)
    run = read_facts(sources, SIGNS)
    blame = weigh_clues(run)
    diagnosis, situation = conclude(run, blame)
    return to_report(sources, diagnosis, blame.chosen, situation)
