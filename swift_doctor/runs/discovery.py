"""Sorts the paths that a user gives into run folders, record files and logs."""
from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swift_patch.diagnostics._schema import RECORD_FILE, RECORD_FOLDER
from .._catalogue import say
from ..errors import DoctorError

_RECORD_FILE = re.compile(r'\d+'.join(map(re.escape, RECORD_FILE.split('{rank}'))))


@dataclass
class Sources:
    folders: list[Path] = field(default_factory=list)
    record_files: list[Path] = field(default_factory=list)
    logs: list[Path] = field(default_factory=list)  # `-` is standard input

    def arguments(self) -> dict[str, Any]:
        """ms-swift's `args.json`, which only the first node writes. Empty if it is absent or damaged."""
        for folder in self.folders:
            try:
                return dict(json.loads((folder / 'args.json').read_bytes()))
            except (OSError, ValueError, TypeError):
                continue
        return {}


def discover(paths: Sequence[str]) -> Sources:
    sources = Sources()
    for path in map(Path, dict.fromkeys(paths)):
        if str(path) != '-' and not path.exists():
            raise DoctorError(say('error.missing', path=path))
        if path.is_dir():
            folder = _run_folder(path)
            sources.folders.append(folder)
            sources.record_files += _record_files(folder)
            sources.logs += folder.glob('logging.jsonl')
        elif _RECORD_FILE.fullmatch(path.name):
            sources.record_files.append(path)
        else:
            sources.logs.append(path)
    return sources


def _record_files(folder: Path) -> list[Path]:
    pattern = RECORD_FILE.format(rank='*')
    candidates = [*folder.glob(f'{RECORD_FOLDER}/{pattern}'), *folder.glob(pattern)]
    return sorted(path for path in candidates if _RECORD_FILE.fullmatch(path.name) and path.is_file())


def _is_run(folder: Path) -> bool:
    files = ('logging.jsonl', 'args.json')
    has_files = any((folder / name).is_file() for name in files) or bool(_record_files(folder))
    return has_files and not folder.name.startswith('checkpoint-')


def _run_folder(path: Path) -> Path:
    name = path.resolve().name
    if (name == RECORD_FOLDER or name.startswith('checkpoint-')) and _is_run(path.resolve().parent):
        return path.resolve().parent
    if _is_run(path):
        return path
    for depth in ('*/', '*/*/'):  # ms-swift's default is output/MODEL/v0-DATE-TIME
        runs = [folder for folder in path.glob(depth) if folder.is_dir() and _is_run(folder)]
        if runs:
            stamps = {run: re.fullmatch(r'v(\d+)-(\d{8}-\d{6})', run.name) for run in runs}
            by_name = {run: (match[2], int(match[1])) for run, match in stamps.items() if match}
            # Copying a folder resets its times, so the dates in the names count first.
            return max(runs, key=by_name.__getitem__ if len(by_name) == len(runs) else _last_written)
    raise DoctorError(say('error.no_run', path=path, records=RECORD_FOLDER))


def _last_written(folder: Path) -> float:
    return max(path.stat().st_mtime for path in [*folder.glob('*.json*'), *_record_files(folder)])
