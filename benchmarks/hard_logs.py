"""Time and peak memory of `swift-doctor explain` on logs that are hard to read, at two sizes.

Ten times the size should take at most ten times as long. A case that is refused is timed up to its message.
"""
from __future__ import annotations

import gzip
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .common import measure, print_table

_MEGABYTES = (20, 200)
_BLOCK_BYTES = 10**6
_FRAME = '[rank3]:   File "/env/model.py", line 7, in forward\n[rank3]:     return self.layer(states)\n'
_TRACEBACK = f'[rank3]: Traceback (most recent call last):\n{30 * _FRAME}[rank3]: RuntimeError: CUDA out of memory.\n'


def _repeated(text: str) -> bytes:
    return text.encode() * (_BLOCK_BYTES // len(text.encode()))


_CASES: dict[str, Callable[[], bytes]] = {  # a megabyte of each
    'warnings, and no step': lambda: _repeated('UserWarning: this setting is deprecated, and will go in 2027.\n'),
    'tracebacks': lambda: _repeated(_TRACEBACK),
    "torchrun's verdicts": lambda: _repeated('Root Cause (first observed failure):\n'),
    'names of errors, on one line': lambda: _repeated('KeyError: '),
    'rows of a dataset': lambda: _repeated('[INFO:swift] [INPUT] Why does it say CUDA out of memory?\n'),
    'a gzip of small members': lambda: gzip.compress(_FRAME.encode(), compresslevel=0) * (_BLOCK_BYTES // 114),
    'a gzip of one byte (refused)': lambda: gzip.compress(b'a' * 10**7) * 100,
}


def _timings(path: Path) -> Iterator[list[str]]:
    for name, make in _CASES.items():
        row, block = [name], make()
        for megabytes in _MEGABYTES:
            with path.open('wb') as file:
                file.writelines([block] * megabytes)
            expected = 1 if 'refused' in name else 0
            command = f'from swift_doctor.cli import main; assert main(["explain", {str(path)!r}]) == {expected}'
            seconds, peak = measure([sys.executable, '-c', command])
            row.append(f'{seconds:.1f} s, {peak:.0f} MB')
        yield row


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(['Log', *(f'{size} MB' for size in _MEGABYTES)], list(_timings(Path(folder, 'run.log'))))


if __name__ == '__main__':
    main()
