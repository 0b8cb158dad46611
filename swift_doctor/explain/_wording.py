"""Puts findings into the catalogue's words."""
from __future__ import annotations

from collections.abc import Iterable

from .._catalogue import say
from ._findings import Figure, Finding


def word(finding: Finding) -> str:
    return say(finding.code, **{name: _figure(figure) for name, figure in finding.figures.items()})


def paragraph(findings: Iterable[Finding]) -> str:
    return say('join.sentences').join(map(word, findings))


def listed(items: Iterable[object]) -> str:
    return say('join.list').join(map(str, items))


def _figure(figure: Figure) -> object:
    """A number stays one, because its sentence says how many digits it gets."""
    if isinstance(figure, Finding):
        return word(figure)
    return listed(map(_figure, figure)) if isinstance(figure, tuple) else figure
