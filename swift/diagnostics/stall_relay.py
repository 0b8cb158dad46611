# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Run as `stall_relay.py RANK RECORDS`: copies each stack dump on standard input to the console and the records.

The rank also sets alarms there. When one goes off, the relay signals the thread that set it, which dumps the stacks.
"""
import os
import re
import select
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Optional

if __package__ or TYPE_CHECKING:
    from ._schema import Kind, Notice, Stall, record_line
else:  # As a script, which spares it the import of ms-swift.
    from _schema import Kind, Notice, Stall, record_line

_ALARM = re.compile(rb'\0(\d+) (\S+)\n')  # No dump has a NUL.
_QUIET_SECONDS = 0.1  # A dump comes in many small writes, and has ended after this silence.
_POLL_SECONDS = 1.  # How soon it notices that the rank is gone.


def _alarm(thread: int, seconds: Optional[float]) -> bytes:
    return f'\0{thread} {"inf" if seconds is None else seconds}\n'.encode()


def _has_input(seconds: float) -> bool:
    return bool(select.select([0], [], [], max(seconds, 0))[0])


def _pass_on(stacks: str, when: float, rank: str, records_path: str) -> None:
    with suppress(OSError), open(records_path, 'ab', buffering=0) as records:
        records.write(record_line(Kind.STALL, when, Stall(stacks=stacks)))
    sys.stderr.write(f'[WARNING:swift.diagnostics.rank] rank {rank}: no progress for too long (SWIFT_STALL_SECONDS). '
                     f'Nothing was stopped. The rank at fault is the one not waiting for the others. Stacks: '
                     f'{Notice(Kind.STALL, int(rank))}\n{stacks}\n')


def relay(rank: str, records_path: str) -> None:
    parent, thread, alarm_time = os.getppid(), 0, float('inf')
    while os.getppid() == parent:
        if not _has_input(min(alarm_time - time.monotonic(), _POLL_SECONDS)):
            if time.monotonic() >= alarm_time:
                alarm_time = float('inf')
                with suppress(OSError):
                    os.kill(thread, signal.SIGURG)  # Given the id of a thread, Linux delivers to that thread.
            continue
        received, when = os.read(0, 1 << 16), time.time()
        if not received:
            return
        dump = _ALARM.sub(b'', received)
        while dump and _has_input(_QUIET_SECONDS):
            more = os.read(0, 1 << 16)
            received += more
            if not (more := _ALARM.sub(b'', more)):
                break
            dump += more
        for thread_text, seconds in _ALARM.findall(received)[-1:]:
            thread, alarm_time = int(thread_text), time.monotonic() + float(seconds)
        if dump:
            _pass_on(dump.decode(errors='replace'), when, rank, records_path)


if __name__ == '__main__':
    # Terminals and schedulers send these to every process of a job, and the rank may well go on after them.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    relay(*sys.argv[1:])
