# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Run as `stall_relay.py RANK RECORDS`: copies each stack dump on standard input to the console and the records."""
import json
import os
import select
import signal
import sys
import time
from contextlib import suppress


def relay(rank: str, records_path: str) -> None:
    while dump := os.read(0, 1 << 16):
        now = time.time()
        while select.select([0], [], [], 0.1)[0] and (more := os.read(0, 1 << 16)):
            dump += more
        stacks = dump.decode(errors='replace')
        with suppress(OSError), open(records_path, 'ab', buffering=0) as records:
            records.write(json.dumps({'kind': 'stall', 'time': round(now, 3), 'stacks': stacks}).encode() + b'\n')
        sys.stderr.write(
            f'[WARNING:swift.diagnostics.rank] rank {rank}: no progress for too long (SWIFT_STALL_SECONDS). '
            f'Nothing was stopped. The rank at fault is the one not waiting for the others. Stacks:\n'
            f'{stacks}\n')


if __name__ == '__main__':
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    relay(*sys.argv[1:])
