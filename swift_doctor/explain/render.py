"""A `Report` as text or JSON. `_text` and `_json` do the work."""
from __future__ import annotations

from typing import Any

from .. import _layout
from .._catalogue import say
from . import _text
from ._conversions import to_diagnosis
from ._json import as_json
from ._public_types import Report
from ._series import COSTS

WIDTH = _layout.WIDTH
CAUSE_NAMES = {cost: say(f'cost.{cost}') for cost in COSTS}


def to_json(report: Report) -> dict[str, Any]:
    return as_json(to_diagnosis(report))


def to_text(report: Report) -> str:
    return _text.as_text(to_diagnosis(report))
