"""The signs of failure in a log, in the public types. `_log_clues` does the work."""
from __future__ import annotations

from ..runs._log_facts import cpu_reason, log_facts
from ..runs.logs import Log
from ._conversions import to_sign
from ._log_clues import log_clues
from ._public_types import Sign
from ._table import SIGNS


def log_signs(log: Log) -> list[Sign]:
    return list(map(to_sign, log_clues(log_facts(log, SIGNS))))


def cpu_evidence(log: Log) -> str | None:
    return cpu_reason(log)
