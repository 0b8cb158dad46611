"""Finds the signs of failure in the records."""
from __future__ import annotations

import psutil
import re
import socket
import time
from collections.abc import Iterator, Sequence

from ..runs.records import Rank
from . import kinds
from .signs import Sign
from .stalls import main_frames

# A rank on another host cannot be asked, so it counts as alive for this long after its last record.
SILENCE_SECONDS = 1800


def is_running(rank: Rank) -> bool:
    if 'end' in rank.last or 'exception' in rank.last:
        return False
    if rank.start.get('host') != socket.gethostname():
        return not _last_stack(rank) and time.time() - rank.time < SILENCE_SECONDS
    try:
        process = psutil.Process(rank.start['pid'])
        return abs(process.create_time() - rank.start['process_start']) < 5 and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, KeyError, TypeError, ValueError):
        return False


def record_signs(ranks: Sequence[Rank]) -> list[Sign]:
    signs = [sign for rank in ranks for sign in _signs(rank)]
    silent = [sign for sign in signs if sign.kind is kinds.KILLED]
    if len(silent) > 1:
        for sign in silent:
            sign.rank = sign.micro = None
            sign.line = f'the records of {len(silent)} ranks just stop, with no error, no signal and no end'
    return signs


def _last_stack(rank: Rank) -> str:
    """Processes forked from the rank inherit its signal handlers, and their stacks are not its own."""
    dumps = re.split(r'(?m)^(?=Fatal Python error)|(?<!\n\n)^(?=Stack \(most recent)', rank.last_stacks)
    return next((dump for dump in reversed(dumps) if dump.strip() and 'popen_fork' not in dump), '')


def _signs(rank: Rank) -> Iterator[Sign]:

    def here(kind: kinds.Kind, line: str, stacks: str = '') -> Sign:
        return Sign(kind, line, rank.number, rank.step, rank.phase, (rank.batch or {}).get('micro'), stacks)

    if rank.nonfinite:
        first = min(rank.nonfinite, key=lambda record: record['step'])
        line = f'the loss was {first["loss"]} in {len(rank.nonfinite)} micro-batch(es) of rank {rank.number}'
        yield Sign(kinds.NAN, line, rank.number, first['step'], 'train', first['micro'])
    if 'end' in rank.last and 'exception' not in rank.last:
        return
    if 'cpu_fallback' in rank.last:
        yield here(kinds.CPU_FALLBACK, str(rank.last['cpu_fallback'].get('reason')))
    if 'stall' in rank.last:
        yield here(kinds.STALL, '', str(rank.last['stall'].get('stacks')))
    if error := rank.last.get('exception'):
        line = f'{error.get("type")}: {error.get("message")}'
        kind = kinds.classify(line, '\n'.join(map(str, error.get('frames', [])[-3:])))
        detail = 'It was raised while fetching a batch.' if error.get('stage') == 'data' else ''
        yield Sign(kind, line, rank.number, error.get('step'), error.get('phase'), error.get('micro'), detail=detail)
    elif is_running(rank):
        return
    elif (stack := _last_stack(rank)).startswith('Fatal'):
        line = stack.partition('\n')[0]
        yield here(kinds.classify(line, ''), ', in '.join([line, *map(str, main_frames(stack)[:1])]))
    elif stack:
        yield here(kinds.SIGNAL, f'rank {rank.number} received SIGTERM')
    else:
        yield here(kinds.KILLED, f'the records of rank {rank.number} just stop, with no error, no signal and no end')
