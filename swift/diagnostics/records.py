# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Appends one rank's records to OUTPUT_DIR/diagnostics/rank<N>.jsonl."""
import errno
import os
import time
from typing import BinaryIO, Optional

from ._schema import RECORD_FILE, RECORD_FOLDER, RECORD_FORMAT, record_line
from ._signals import let_signals_through, tolerating
from .messages import warn

FORMAT = RECORD_FORMAT  # feature: compatibility


class RecordWriter:
    """Unbuffered, so that a record outlives a SIGKILL. After the first error it writes nothing more."""

    def __init__(self) -> None:
        self.path: Optional[str] = None
        self._file: Optional[BinaryIO] = None

    def open(self, output_dir: str, rank: int) -> None:
        path = os.path.join(output_dir, RECORD_FOLDER, RECORD_FILE.format(rank=rank))
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self.path, self._file = path, open(path, 'ab', buffering=0)
            if self._file.tell():
                self._file.write(b'\n')  # The run before may have died in the middle of a line.
        except OSError as error:
            self._give_up(path, error)

    def write(self, kind: str, **fields: object) -> None:
        if self._file is None:
            return
        line = record_line(kind, time.time(), fields)
        try:
            if self._file.write(line) != len(line):  # A full disk takes a part of it, and raises nothing.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            self._give_up(self.path, error)

    def close(self) -> None:
        file, self._file, self.path = self._file, None, None
        if file is not None:
            with tolerating(OSError):
                file.close()

    def _give_up(self, path: Optional[str], error: OSError) -> None:
        let_signals_through(error)
        if self._file is not None:
            # A last line without its end tells a reader that the records were cut, not the run. It needs no space.
            with tolerating(OSError):
                self._file.truncate(max(0, os.fstat(self._file.fileno()).st_size - 1))
        self.close()
        warn(f'cannot write {path}; training goes on without these records ({error})')
