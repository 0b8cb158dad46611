"""Reads everything that the user gave, and diagnoses it."""
from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from tqdm import tqdm
from typing import Any

from ..errors import DoctorError
from ..runs.discovery import Sources, discover
from ..runs.logs import Log, read_log
from ..runs.records import Rank, read_ranks
from . import kinds
from .failure import compare_with_history, find_failure, gather_signs
from .log_signs import cpu_evidence
from .record_signs import is_running
from .signs import Sign
from .speed import Speed, judge_speed
from .timeline import Timeline, from_log, from_records


@dataclass
class Report:
    sources: Sources
    state: str  # finished | running | failed | unfinished (a log that just ends)
    step: int | None  # the last one finished
    max_steps: int | None
    timeline: Timeline
    speed: Speed
    failure: Sign | None
    findings: list[str]  # about the failure
    fallbacks: list[dict[str, Any]]
    notes: list[str]
    has_records: bool


def read_run(sources: Sources) -> tuple[list[Rank], list[Log]]:
    size = sum(path.stat().st_size for path in [*sources.record_files, *sources.logs] if path.is_file())
    # Always for large inputs, because they take a while wherever the output goes.
    with tqdm(total=size, desc='Reading', unit='B', unit_scale=True, leave=False, disable=size < 5e7) as bar:
        ranks = read_ranks(sources.record_files, bar.update)
        just_created = {folder / 'logging.jsonl' for folder in sources.folders}
        logs = [read_log(path, bar.update) for path in sources.logs if path not in just_created or path.stat().st_size]
    if not ranks and not logs:
        where = ', '.join(map(str, sources.folders or sources.record_files))
        raise DoctorError(f'{where} has no records and no logged step. Give the console log instead.')
    return ranks, logs


def explain(paths: Sequence[str]) -> Report:
    sources = discover(paths)
    ranks, logs = read_run(sources)
    signs = gather_signs(ranks, logs)
    failure = find_failure(signs, ranks)
    timeline = max([from_log(log) for log in logs], key=_richness, default=None)
    if ranks:
        recorded = from_records(ranks)
        timeline = recorded if timeline is None or 2 * len(recorded.steps) >= len(timeline.steps) else timeline
    assert timeline is not None
    speed = judge_speed(timeline, set(_hints(sources.arguments(), logs, failure)))
    findings = [failure.detail.strip(), *compare_with_history(failure, ranks)] if failure else []
    if failure and failure.kind.name == 'cudnn_sdpa' and speed.cause == 'new_shapes':
        findings.insert(0, 'The change of speed and the crash are likely related: both come from ever new shapes.')
    done = [int(rank.column('step')[-1]) for rank in ranks if len(rank.steps)]
    steps = [*done, *(log.step for log in logs if log.step is not None)]
    totals = [*(rank.max_steps for rank in ranks), *(log.total for log in logs)]
    return Report(sources, _state(ranks, logs, failure), max(steps, default=None), next(filter(None, totals), None),
                  timeline, speed, failure, list(filter(None, findings)), _fallbacks(ranks, logs),
                  list(_notes(ranks, logs, signs, failure)), bool(ranks))


def _richness(timeline: Timeline) -> tuple[bool, int]:
    return timeline.work is not None, len(timeline.steps)


def _state(ranks: Sequence[Rank], logs: Sequence[Log], failure: Sign | None) -> str:
    if any(map(is_running, ranks)):
        return 'running'
    if failure is not None and failure.kind not in (kinds.NAN, kinds.CPU_FALLBACK):
        return 'failed'
    ended = any('end' in rank.last for rank in ranks)
    return 'finished' if ended or any(log.finished or log.total and log.step == log.total
                                      for log in logs) else 'unfinished'


def _hints(arguments: dict[str, Any], logs: Sequence[Log], failure: Sign | None) -> Iterator[str]:
    if arguments.get('dataset_shuffle') is False and (arguments.get('train_dataloader_shuffle') is False
                                                      or arguments.get('streaming')):
        yield 'unshuffled'
    logged = any('other_attention' in log.facts for log in logs)
    if logged or str(arguments.get('attn_impl')).startswith(('flash', 'eager')):
        yield 'no_cudnn'
    if failure is not None and failure.kind.name == 'cudnn_sdpa':
        yield 'cudnn_failed'


def _fallbacks(ranks: Sequence[Rank], logs: Sequence[Log]) -> list[dict[str, Any]]:
    recorded = [{'rank': rank.number, 'step': each.get('step')} for rank in ranks for each in rank.fallbacks]
    logged = [log.facts['fallback'] for log in logs if 'fallback' in log.facts]
    return recorded or [{'rank': int(rank), 'step': int(step)} for _, rank, step in logged]


def _notes(ranks: Sequence[Rank], logs: Sequence[Log], signs: Sequence[Sign], failure: Sign | None) -> Iterator[str]:
    kind = failure.kind if failure else None
    if ranks and (missing := sorted(set(range(ranks[0].start['world_size'])) - {rank.number for rank in ranks})):
        listed = ', '.join(map(str, missing[:8])) + (', ...' if len(missing) > 8 else '')
        yield f'There are no records of rank {listed}. Add the folders of the other nodes.'
    if kind is not kinds.NAN and (nan := next((sign for sign in signs if sign.kind is kinds.NAN), None)):
        yield f'Before that, the loss or its gradients were not finite{f" at step {nan.step}" if nan.step else ""}.'
    reasons = [
        *(rank.last['cpu_fallback'].get('reason') for rank in ranks if 'cpu_fallback' in rank.last),
        *map(cpu_evidence, logs)
    ]
    if kind is not kinds.CPU_FALLBACK and (reason := next(filter(None, reasons), None)):
        yield f'It trained on the CPU: {reason}.'
    if kind is kinds.CPU_FALLBACK and any('kernel_warning' in log.facts for log in logs):
        yield 'The warning about the Linux kernel version is not the cause.'
    if not ranks and not signs and all(log.step is None and not log.finished for log in logs):
        yield 'No training progress and no error were found. Is this the log of a training run?'
