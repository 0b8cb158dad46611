"""The cause of a failure, in the public types. `_blame` and `_history` do the work."""
from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._catalogue import say
from ..runs._facts import MEMORY_COLUMNS, Place
from ..runs._rank_facts import rank_facts
from ..runs._reading import facts_of
from ..runs.logs import Log
from ..runs.records import Rank
from . import _blame, _history
from ._conversions import to_clue, to_sign
from ._public_types import Sign
from ._table import SIGNS
from ._wording import word

MEMORY_NAMES = {column: say(f'memory.{column}') for column in MEMORY_COLUMNS}


def gather_signs(ranks: Sequence[Rank], logs: Sequence[Log]) -> list[Sign]:
    """In the order of blame."""
    return list(map(to_sign, _blame.gather_clues(facts_of(ranks, logs, SIGNS))))


def find_failure(signs: Sequence[Sign], ranks: Sequence[Rank]) -> Sign | None:
    chosen = _blame.pick_cause(list(map(to_clue, signs)), [rank.number for rank in ranks])
    return None if chosen is None else to_sign(chosen)


def compare_with_history(failure: Sign, ranks: Sequence[Rank]) -> Iterator[str]:
    facts = [rank_facts(rank, [Place(failure.step, failure.phase, failure.micro)]) for rank in ranks]
    yield from map(word, _history.compare_with_history(to_clue(failure), facts))
