"""Reads all files of a run into its facts. No file is opened after this, and the OS is not asked again."""
from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from .._catalogue import say
from ..errors import DoctorError
from ._facts import Arguments, LogFacts, Origin, Place, RunFacts
from ._log_facts import log_facts
from ._rank_facts import rank_facts
from .discovery import Sources
from .logs import Log, read_log
from .records import Rank, read_ranks

_BYTES_WORTH_A_BAR = 5e7  # Some seconds of reading.


def read_facts(sources: Sources, signs: Collection[str]) -> RunFacts:
    """`signs` are the patterns by which errors are known in a log."""
    ranks, logs = read_files(sources)
    return facts_of(ranks, logs, signs)._replace(origin=origin_of(sources), arguments=_arguments(sources))


def read_files(sources: Sources) -> tuple[list[Rank], list[Log]]:
    size = sum(path.stat().st_size for path in [*sources.record_files, *sources.logs] if path.is_file())
    with _progress_bar(size) as on_read:
        ranks = read_ranks(sources.record_files, on_read)
        # A folder's log is empty until the first step is logged. Any other empty log is the user's mistake.
        may_be_empty = {folder / 'logging.jsonl' for folder in sources.folders}
        logs = [read_log(path, on_read) for path in sources.logs if path not in may_be_empty or path.stat().st_size]
    if not ranks and not logs:
        paths = say('join.list').join(map(str, sources.folders or sources.record_files))
        raise DoctorError(say('error.nothing_logged', paths=paths))
    return ranks, logs


def facts_of(ranks: Sequence[Rank], logs: Sequence[Log], signs: Collection[str]) -> RunFacts:
    logged = tuple(log_facts(log, signs) for log in logs)
    return RunFacts(ranks=tuple(rank_facts(rank, _places_in(logged, rank.number)) for rank in ranks), logs=logged)


def origin_of(sources: Sources) -> Origin:
    names = sources.folders or sources.logs or sources.record_files
    return Origin(tuple(map(str, names)), tuple(map(str, sources.folders)))


def _places_in(logs: Sequence[LogFacts], rank: int) -> Iterator[Place]:
    for log in logs:
        if rank in log.stops:
            yield log.stops[rank]
        if log.nonfinite is not None and log.nonfinite.rank == rank:
            yield log.nonfinite.place


def _arguments(sources: Sources) -> Arguments:
    saved = sources.arguments()
    return Arguments(
        dataset_shuffle=saved.get('dataset_shuffle') is not False,
        train_dataloader_shuffle=saved.get('train_dataloader_shuffle') is not False,
        streaming=bool(saved.get('streaming')),
        attn_impl=str(saved.get('attn_impl') or ''))


@contextmanager
def _progress_bar(size: int) -> Iterator[Callable[[int], object]]:
    """Also where the output is no terminal, because a large input takes a while wherever the output goes."""
    if size < _BYTES_WORTH_A_BAR:
        yield lambda size: None
        return
    from tqdm import tqdm  # Late, because importing it takes longer than explaining a small log.
    with tqdm(total=size, desc=say('reading.bar'), unit='B', unit_scale=True, leave=False) as bar:
        yield bar.update
