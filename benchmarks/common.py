from __future__ import annotations

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import Any


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f'{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})'


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for row in (header, ['---'] * len(header), *rows):
        print('| ' + ' | '.join(map(str, row)) + ' |', flush=True)


def measure(command: Sequence[Any], env: Mapping[str, str] | None = None) -> tuple[float, float]:
    """Seconds and peak resident MB of a command, which must succeed."""
    with tempfile.TemporaryFile('w+', errors='replace') as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env={
                **os.environ,
                **(env or {})
            })
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            raise RuntimeError(f'{command} failed:\n{output.read()[-3000:]}')
    return seconds, usage.ru_maxrss * 1024 / 1e6
