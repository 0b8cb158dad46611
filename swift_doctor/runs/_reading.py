"""Reads all files of a run into its facts. No file is opened after this, and the OS is not asked again."""
from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._catalogue import say
from ..errors import DoctorError
from ._arguments import merged, read_saved, saved_arguments
from ._blocks import STDIN
from ._facts import LogFacts, Origin, Place, RunFacts
from ._log_facts import log_facts
from ._rank_facts import rank_facts, recorded_arguments
from .discovery import Sources
from .logs import Log, read_log
from .records import Rank, read_ranks

_BYTES_WORTH_A_BAR = 5e7  # Some seconds of reading.


def read_facts(sources: Sources, signs: Collection[str]) -> RunFacts:
    """`signs` are the patterns by which errors are known in a log."""
    saved, damage = saved_arguments(read_saved(sources.folders))
    run = facts_of(*read_files(sources), signs)
    return run._replace(
        origin=origin_of(sources),
        arguments=merged([saved, run.arguments]),
        checkpoint=_last_checkpoint(sources.folders),
        damaged_arguments=damage)


def _last_checkpoint(folders: Sequence[Path]) -> str | None:
    """The trainer writes its state last, so a checkpoint that has it is whole."""
    whole = [path.parent for folder in folders for path in folder.glob('checkpoint-*/trainer_state.json')]
    return max(map(str, whole), key=lambda path: (len(path), path), default=None)


def read_files(sources: Sources) -> tuple[list[Rank], list[Log]]:
    size = sum(path.stat().st_size for path in [*sources.record_files, *sources.logs] if path.is_file())
    with _progress_bar(size) as on_read:
        ranks = read_ranks(sources.record_files, on_read)
        # A folder's log is empty until the first step is logged. Any other empty log is the user's mistake.
        may_be_empty = _logs_of_folders(sources)
        logs = [read_log(path, on_read) for path in sources.logs if path not in may_be_empty or path.stat().st_size]
    if not ranks and not logs:
        paths = say('join.list').join(map(str, sources.folders or sources.record_files))
        raise DoctorError(say('error.nothing_logged', paths=paths))
    return ranks, logs


def facts_of(ranks: Sequence[Rank], logs: Sequence[Log], signs: Collection[str]) -> RunFacts:
    logged = tuple(log_facts(log, signs) for log in logs)
    return RunFacts(
        arguments=merged([*map(recorded_arguments, ranks[:1]), *(log.arguments for log in logged)]),
        ranks=tuple(rank_facts(rank, _places_in(logged, rank.number)) for rank in ranks),
        logs=logged)


def origin_of(sources: Sources) -> Origin:
    names = sources.folders or sources.logs or sources.record_files
    paths = sources.paths or [*sources.folders, *(log for log in sources.logs if log not in _logs_of_folders(sources))]
    if any(path == STDIN or path.is_fifo() for path in paths):
        paths = []
    return Origin(tuple(map(str, names)), tuple(map(str, sources.folders)), tuple(map(str, paths)))


def _logs_of_folders(sources: Sources) -> set[Path]:
    return {log for log in sources.logs if log.parent in sources.folders and log not in sources.paths}


def _places_in(logs: Sequence[LogFacts], rank: int) -> Iterator[Place]:
    for log in logs:
        if rank in log.stops:
            yield log.stops[rank]
        if log.nonfinite is not None and log.nonfinite.rank == rank:
            yield log.nonfinite.place


@contextmanager
def _progress_bar(size: int) -> Iterator[Callable[[int], object]]:
    """Also where the output is no terminal, because a large input takes a while wherever the output goes."""
    if size < _BYTES_WORTH_A_BAR:
        yield lambda size: None
        return
    from tqdm import tqdm  # Late, because importing it takes longer than explaining a small log.
    with tqdm(total=size, desc=say('reading.bar'), unit='B', unit_scale=True, leave=False) as bar:
        yield bar.update
