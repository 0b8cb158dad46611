# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Puts into words where in the run something happened."""
from typing import Optional

from ._schema import Batch

_MOST_LENGTHS = 16  # More would not fit on a line, and the records have them all.


def describe_place(phase: str, step: Optional[int], batch: Batch) -> str:
    place = f'in {phase}' if step is None else f'at step {step} ({phase})'
    if batch:
        place += f', micro-batch {batch["micro"]}'
    if 'lengths' in batch:
        longest = sorted(batch['lengths'], reverse=True)[:_MOST_LENGTHS]
        place += f', lengths {longest} of {len(batch["lengths"])} sequences'
    return place
