"""Puts a report into words or JSON. It computes nothing."""
from __future__ import annotations

import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

from ..text import one_line
from . import kinds
from .report import Report
from .speed import Speed

WIDTH = 110
CAUSE_NAMES = {
    'data_order': 'lengths in data order',
    'new_shapes': 'new shapes',
    'data_loading': 'waiting for data',
    'slow_rank': 'one slow rank',
    'eval_or_save': 'evaluation and saving',
    'unexplained': 'unexplained',
}
_STATES = {
    'finished': 'finished',
    'running': 'is still running',
    'failed': 'failed',
    'unfinished': 'has not finished, as far as this shows',
}
_PHASES = {'setup': 'before the first step', 'eval': 'in evaluation', 'save': 'while saving'}


def to_json(report: Report) -> dict[str, Any]:
    speed, failure = report.speed, report.failure
    return {
        'state': report.state,
        'step': report.step,
        'max_steps': report.max_steps,
        'speed': {
            'trend': speed.trend,
            'cause': speed.cause,
            'pattern': speed.pattern,
            'pattern_cause': speed.pattern_cause,
            'measured': speed.measured,
            'mean_s': speed.seconds,
            'before_s': speed.before,
            'after_s': speed.after,
            'change_s': speed.changes,
            'data_order_change_s': speed.length_changes,
            'slow_rank': speed.slow_rank,
            'reason': speed.reason,
            'check': speed.check,
        },
        'failure': failure and {
            'kind': failure.kind.name,
            'step': failure.step,
            'rank': failure.rank,
            'phase': failure.phase,
            'micro_batch': failure.micro,
            'step_is_exact': failure.step is not None and failure.step_is_exact,
            'evidence': one_line(failure.line, 600),
            'findings': report.findings,
            'remedies': list(_remedies(report)),
        },
        'fallbacks': report.fallbacks,
        'notes': report.notes,
    }


def to_text(report: Report) -> str:
    source = ', '.join(map(str, report.sources.folders or report.sources.logs or report.sources.record_files))
    total = f' of {report.max_steps}' if report.max_steps else ''
    progress = '' if report.step is None else f', {report.step}{total} steps done'
    lines = [f'{one_line(source, 200)}: the run {_STATES[report.state]}{progress}.']
    lines += [*_failure_lines(report), *_speed_lines(report.speed)]
    if report.fallbacks:
        places = ', '.join(f'rank {each["rank"]} at step {each["step"]}' for each in report.fallbacks[:4])
        lines.append(f'Note: cuDNN attention failed and another kernel took over: {places}.')
    lines += [f'Note: {one_line(note, 300)}' for note in report.notes]
    if report.failure:
        lines += ['What to do:', *(f'  {i}. {remedy}' for i, remedy in enumerate(_remedies(report), 1))]
    wrap = textwrap.TextWrapper(WIDTH, subsequent_indent='     ', break_long_words=False, break_on_hyphens=False)
    return '\n'.join(map(wrap.fill, lines))


def _remedies(report: Report) -> Iterator[str]:
    assert report.failure is not None
    folders = shlex.join(map(str, report.sources.folders)) or 'RUN'
    with_records = f'List the rows of that step with `swift-doctor rows {folders}`, which can also skip them.'
    for remedy in report.failure.kind.remedies:
        if report.failure.phase != 'setup' or kinds.ROWS not in remedy:
            yield remedy.replace(kinds.ROWS, with_records) if report.has_records else remedy


def _failure_lines(report: Report) -> Iterator[str]:
    failure = report.failure
    if failure is None:
        yield 'Failure: none found.'
        return
    step = failure.step and f'at step {failure.step}{"" if failure.step_is_exact else " or later (the log has gaps)"}'
    rank = failure.rank is not None and f'on rank {failure.rank}'
    where = [part for part in (step, _PHASES.get(failure.phase or ''), rank) if part]
    yield f'Failure: {", ".join([failure.kind.headline, *where])}.'
    yield f'  Evidence: {one_line(failure.line, 200)}'
    meaning = failure.kind.meaning if failure.phase != 'setup' else failure.kind.meaning.replace(kinds.SAME_STEP, '')
    yield from (f'  {text}' for text in (meaning, ' '.join(report.findings)) if text)


def _time(seconds: float | None) -> str:
    return f'{seconds:.3g} s' if seconds is not None and seconds < 100 else f'{seconds:.0f} s'


def _speed_lines(speed: Speed) -> Iterator[str]:
    if speed.trend == 'unknown':
        yield f'Speed: too few steps to tell{f" ({_time(speed.seconds)} a step)" if speed.seconds else ""}.'
        return
    if speed.steps is None:
        yield f'Speed: steady, at {_time(speed.seconds)} a step.'
    else:
        before, after, (first, last) = _time(speed.before), _time(speed.after), speed.steps
        yield 'Speed: ' + {
            'drift': f'it got {speed.trend} gradually, from {before} to {after} a step.',
            'jump': f'it got {speed.trend} suddenly at step {first}, from {before} to {after} a step.',
            'episode': f'steady at {before} a step, but for a slow spell of {after} at steps {first}-{last}.',
            'sawtooth':
            f'steady overall, in a sawtooth from {after} down to {before} every {speed.period or 0:.0f} steps.',
        }[str(speed.pattern)]
        yield from _cause_lines(speed)
    for cause, share in speed.standing_costs.items():
        if cause != speed.pattern_cause:
            yield f'  Over the whole run, {share:.0%} of the time goes to {_cause_name(cause, speed)}.'


def _cause_name(cause: str, speed: Speed) -> str:
    return CAUSE_NAMES[cause] + (f' (rank {speed.slow_rank})'
                                 if cause == 'slow_rank' and speed.slow_rank is not None else '')


def _cause_lines(speed: Speed) -> Iterator[str]:
    cause = str(speed.pattern_cause)
    label = 'Cause' if speed.measured or cause == 'unexplained' else 'Likely cause'
    line = f'  {label}: {_cause_name(cause, speed)}'
    lengths = speed.changes.get('data_order')
    if lengths is not None and abs(lengths) < 0.25 * abs(speed.changes[cause]):
        line += ', not data order'
    if speed.pattern == 'sawtooth' and cause == 'data_order':
        line += ', as with group_by_length'
    yield line + (f', because {speed.reason}' if speed.reason else '.')
    if speed.changes:
        changes = sorted(speed.changes.items(), key=lambda item: -abs(item[1]))
        yield '  Change in seconds a step: ' + ', '.join(f'{CAUSE_NAMES[name]} {value:+.3f}'
                                                         for name, value in changes) + '.'
    if cause == 'data_order' and speed.length_changes:
        yield '  Of the lengths: ' + ', '.join(f'{name.replace("_", " ")} {value:+.3f}'
                                               for name, value in speed.length_changes.items()) + '.'
    if speed.check:
        yield f'  To settle it: {speed.check}'
