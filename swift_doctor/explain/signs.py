"""One piece of evidence that a run went wrong."""
from __future__ import annotations

from dataclasses import dataclass

from .kinds import Kind


@dataclass
class Sign:
    kind: Kind
    line: str  # what shows it
    rank: int | None = None
    step: int | None = None
    phase: str | None = None
    micro: int | None = None
    stacks: str = ''  # of a stall or a crash
    step_is_exact: bool = True  # False: that step or a later one
    detail: str = ''
