"""Reads the stacks of stalled ranks: which one hangs, in what, and which only wait for it."""
from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .signs import Sign

_WAITING = re.compile(r'torch/distributed/|deepspeed/comm/|parallel/distributed\.py|:_engine_run_backward$')
# In the order of a step. A GPU rank may wait at any line, but it cannot be behind the rank it waits for.
_PLACES = {
    'the data loader': '_timed_batches',
    'the exchange before the step': 'get_batch_samples',
    'the model (forward)': 'compute_loss',
    'the model (backward)': 'training_step',
}
_PAUSES = {'eval': 'evaluate', 'save': '_save_checkpoint'}


class Frame(NamedTuple):
    file: str
    line: str
    function: str

    def __str__(self) -> str:
        return f'{self.function} ({"/".join(self.file.split("/")[-2:])}:{self.line})'


def main_frames(stacks: str) -> list[Frame]:
    """Innermost first. faulthandler prints the main thread last."""
    thread = re.split(r'[Tt]hread 0x[0-9a-f]+', stacks)[-1]
    return [Frame(*frame) for frame in re.findall(r'File "([^"\n]*)", line (\d+) in (\S+)', thread)]


def _is_waiting(sign: Sign) -> bool:
    frames = main_frames(sign.stacks)
    return bool(frames and _WAITING.search(f'{frames[0].file}:{frames[0].function}'))


def _place(sign: Sign) -> tuple[int, str]:
    functions = {frame.function for frame in main_frames(sign.stacks)}
    for phase, function in _PAUSES.items():
        if function in functions:
            return -1, phase
    return next(((i, place) for i, (place, function) in enumerate(_PLACES.items()) if function in functions), (9, ''))


def blame_stall(stalls: Sequence[Sign], all_ranks: Sequence[int]) -> Sign:
    by_rank = list({sign.rank: sign for sign in reversed(stalls)}.values())
    busy = [sign for sign in by_rank if not _is_waiting(sign)]
    if not busy:
        silent = set(all_ranks) - {sign.rank for sign in by_rank}
        rank = silent.pop() if len(silent) == 1 else None
        detail = 'Every rank that wrote stacks is waiting' + ('.' if rank is None else f'; rank {rank} wrote none.')
        return replace(
            by_rank[0], rank=rank, micro=None, line=f'waiting in {main_frames(by_rank[0].stacks)[0]}', detail=detail)
    positions = [(sign.step or 0, sign.micro or 0, _place(sign)[0]) for sign in busy]
    sign = busy[positions.index(min(positions))]
    order, place = _place(sign)
    blamed = replace(sign, line=' < '.join(map(str, main_frames(sign.stacks)[:3])) or 'no progress')
    if order < 0:
        blamed.phase = place
    elif place:
        blamed.detail = f'It hangs in {place}.'
    if positions.count(min(positions)) > 1:
        blamed.rank = None
        blamed.detail += ' Several ranks are at that point, and none is seen to wait for another.'
    return blamed
