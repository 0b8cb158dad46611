"""Reads one of the two runs: what `explain` reads of it, and besides that all its arguments and versions."""
from __future__ import annotations

import ast
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from swift_patch.diagnostics._schema import Kind, LogKey, find_notices
from .._catalogue import say
from .._replay.logged import Logged, read_logged
from ..errors import DoctorError
from ..explain._pipeline import read_run
from ..runs._blocks import STDIN, read_blocks
from ..runs._facts import Arguments, RunFacts, Tool
from ..runs._limits import MOST_JSON_BYTES, parse_json
from ..runs.discovery import Sources, discover
from ..runs.logs import read_log
from ..runs.records import Rank, read_ranks
from .side import DatasetLengths, Side

_RENAMED = {'global_world_size': 'world_size', 'swift_version': 'ms-swift', 'train_type': 'tuner_type'}
# Of what `explain` finds in a log without the list of all arguments, these are not spelled as that list has them.
_UNLIKE_THE_LIST = ('deepspeed', 'fsdp', 'device_map', 'loss_scale', 'resume_from_checkpoint')
_NO_SETTINGS = ('tool', 'is_complete', 'has_all_flags', 'torch_version', 'is_multimodal', 'use_reentrant')
_VERSIONS_IN_LOG = {
    'transformers': re.compile(r'"transformers_version": "([\w.+]{1,40})"'),
    'peft': re.compile(r"peft_version='([\w.+]{1,40})'"),
    'deepspeed_version': re.compile(r'DeepSpeed info: version=([\w.+]{1,40})'),
}
_VERSIONS_IN_CHECKPOINT = {
    'transformers': ('config.json', 'transformers_version'),
    'peft': ('adapter_config.json', 'peft_version'),
}
_START_FIELDS = {'torch': 'torch', 'guard': 'SWIFT_SDPA_GUARD', 'padding_free': 'SWIFT_PADDING_FREE'}
_ACCUMULATION = 'gradient_accumulation_steps'
_RESOLVED_ACCUMULATION = re.compile(rf'\b{_ACCUMULATION}=(\d{{1,9}})')


def read_side(path: str) -> Side:
    if Path(path) == STDIN or Path(path).is_fifo():
        return _read_pipe(Path(path))
    sources = discover([path])
    run = read_run(sources)
    logged, ranks = read_logged(sources.logs), read_ranks(sources.record_files[:1])
    arguments = _saved_arguments(sources.arguments()) or _logged_arguments(logged)
    setup = {
        **_recognised(run.arguments),
        **arguments,
        **_variables(logged, ranks),
        **_of_checkpoint(run, arguments),
        **({} if sources.folders else _of_console(sources)),
        **_of_records(ranks),
        **_patch(run, has_all_arguments=bool(arguments)),
    }
    return Side(
        name=run.origin.names[0],
        run=run,
        setup=setup,
        lengths=next((DatasetLengths(mean, int(rows)) for mean, *_, rows in logged.lengths if mean >= 1), None),
        hosts=frozenset(str(rank.start['host']) for rank in ranks if 'host' in rank.start))


def _read_pipe(path: Path) -> Side:
    """A pipe gives its bytes only once, and a run is read in several passes."""
    name = say('reading.stdin') if path == STDIN else str(path)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, 'piped')
        with copy.open('wb') as file:
            file.writelines(read_blocks(path))
        try:
            return read_side(str(copy))._replace(name=name)
        except DoctorError as error:
            raise DoctorError(str(error).replace(str(copy), name)) from error


def _recognised(arguments: Arguments) -> dict[str, Any]:
    known = {
        name: value
        for name, value in arguments._asdict().items()
        if value is not None and name not in (*_UNLIKE_THE_LIST, *_NO_SETTINGS)
    }
    if arguments.torch_version:
        known['torch'] = '.'.join(map(str, arguments.torch_version))
    return known


def _saved_arguments(saved: Mapping[str, Any]) -> dict[str, Any]:
    resolved = _RESOLVED_ACCUMULATION.search(str(saved.get('training_args')))
    return _named({**saved, _ACCUMULATION: int(resolved[1])} if resolved else saved)


def _logged_arguments(logged: Logged) -> dict[str, Any]:
    return _named({name: _value_of(printed) for name, printed in logged.arguments.items()})


def _named(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An accumulation that is not set is chosen later, from the batch size and the ranks. So None does not show it."""
    values = json.loads(json.dumps(arguments), parse_constant=lambda name: str(float(name)))  # JSON has no NaN.
    return {_RENAMED.get(name, name): value for name, value in values.items() if (name, value) != (_ACCUMULATION, None)}


def _value_of(printed: str) -> Any:
    """As `args.json` would have it."""
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError, DoctorError):
        return parse_json(json.dumps(ast.literal_eval(printed)), printed)
    return re.sub(r'^torch\.(?=\w*\d+$)', '', printed)


def _variables(logged: Logged, ranks: Sequence[Rank]) -> dict[str, Any]:
    """Those of the environment that decide how media are encoded, and the version that the console names."""
    recorded = ranks[0].last.get(Kind.VARIABLES, {}).get('variables') if ranks else None
    variables = {**logged.variables, **(recorded if isinstance(recorded, dict) else {})}
    return _named({**variables, 'swift_version': logged.version} if logged.version else variables)


def _of_checkpoint(run: RunFacts, arguments: Mapping[str, Any]) -> dict[str, str]:
    """An adapter that was loaded keeps the version that first saved it."""
    if run.checkpoint is None:
        return {}
    versions = {}
    for name, (file, key) in _VERSIONS_IN_CHECKPOINT.items():
        path = Path(run.checkpoint, file)
        with suppress(OSError, ValueError, KeyError, TypeError, DoctorError):  # Then the version is not known.
            if path.is_file() and path.stat().st_size <= MOST_JSON_BYTES:
                versions[name] = str(parse_json(path.read_text(encoding='utf-8'), path)[key])
    if arguments.get('adapters') or arguments.get('resume_from_checkpoint'):
        versions.pop('peft', None)
    return versions


def _of_console(sources: Sources) -> dict[str, str]:
    opening = ''.join(read_log(path).opening for path in sources.logs)
    found = {name: match[1] for name, pattern in _VERSIONS_IN_LOG.items() if (match := pattern.search(opening))}
    guards = [notice.guard for notice, _ in find_notices(opening) if notice.guard]
    return {**found, _START_FIELDS['guard']: guards[-1]} if guards else found


def _of_records(ranks: Sequence[Rank]) -> dict[str, str]:
    return {name: str(rank.start[key]) for rank in ranks for key, name in _START_FIELDS.items() if key in rank.start}


def _patch(run: RunFacts, has_all_arguments: bool) -> dict[str, bool]:
    """Only the files of a whole run of ms-swift show that it was not patched."""
    if run.ranks or any(log.is_patched or LogKey.TIME in log.steps.metrics.columns for log in run.logs):
        return {'patch': True}
    return {'patch': False} if has_all_arguments and run.arguments.tool in (Tool.SWIFT, Tool.SWIFT_3) else {}
