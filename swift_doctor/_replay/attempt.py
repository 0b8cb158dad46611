"""Keeps of the user's files those of one attempt, since a step of one attempt means other rows in another."""
from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._catalogue import say
from ..runs._blocks import STDIN, read_blocks
from ..runs.discovery import Sources
from .environment import Tell
from .logged import Logged, read_logged

# A new attempt has another folder or checkpoint, or else the user has likely changed one of the others.
_TELLING = ('output_dir', 'resume_from_checkpoint', 'max_length', 'per_device_train_batch_size', 'data_seed', 'dataset')
_COPY_SECONDS = 60  # The files of a copied folder have their times in any order.


@contextmanager
def one_attempt(sources: Sources, tell: Tell) -> Iterator[Sources]:
    """Standard input and pipes become files, because the replay and the diagnosis each read the logs."""
    with tempfile.TemporaryDirectory() as folder:
        own = [log for log in sources.logs if log.parent in sources.folders and log.name == 'logging.jsonl']
        consoles = list(_as_files([log for log in sources.logs if log not in own], Path(folder)))
        saved = sources.arguments()
        console = read_logged(consoles) if saved else Logged()
        if _differ(saved, console.arguments):
            tell(say('attempt.other_folder', folder=sources.folders[0], own=console.arguments.get('output_dir')))
            yield Sources(logs=consoles, paths=consoles)
        else:
            yield replace(sources, logs=[*(log for log in own if not _is_stale(log, saved, console)), *consoles])


def _as_files(logs: Sequence[Path], folder: Path) -> Iterator[Path]:
    for number, path in enumerate(logs):
        if path != STDIN and path.is_file():
            yield path
            continue
        with (folder / str(number)).open('wb') as copy:
            copy.writelines(read_blocks(path))
        yield folder / str(number)


def _differ(saved: Mapping[str, Any], printed: Mapping[str, str]) -> bool:
    return any(str(saved[name]) != printed[name] for name in _TELLING if name in saved and name in printed)


def _is_stale(log: Path, saved: Mapping[str, Any], console: Logged) -> bool:
    """With `--add_version false`, it has only an earlier attempt's lines until this one has logged its first."""
    if saved.get('add_version') is not False:
        return False
    if console.arguments and saved.get('resume_from_checkpoint'):
        return _last_step(read_logged([log])) != _last_step(console)
    arguments = log.with_name('args.json')
    slack = 0 if saved.get('resume_from_checkpoint') else _COPY_SECONDS
    return arguments.is_file() and arguments.stat().st_mtime > log.stat().st_mtime + slack


def _last_step(logged: Logged) -> int | None:
    return max((lines[-1].step for lines in logged.lines if lines), default=None)
