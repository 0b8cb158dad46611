"""Finds the signs of failure in a log."""
from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from ..runs.decoding import readable
from ..runs.logs import Log
from . import kinds
from .signs import Sign

_SIGNS = [re.compile(sign) for sign in dict.fromkeys(sign for kind in kinds.KINDS for sign in kind.signs)]
_MOST_MATCHES = 256
_TRACEBACK = 'Traceback (most recent call last)'
_RANK_PREFIX = re.compile(r'\[[Rr]ank ?(\d{1,6})\]')
# Where the line breaks are lost, the start of the next line ends this one.
_LINE_END = re.compile(r'\n|\[rank\d+\]: |Traceback \(most| [WE]\d{4} ')
_ERROR_NAME = re.compile(r'[A-Za-z_.0-9]*(?:Error|Exception)(?=: |$)')
# What may stand before an error that has lost its traceback: prefixes and time stamps, but no words.
_ONLY_PREFIXES = re.compile(r'(?:[\s>`:|\dTZ.+-]|\[[^\]]*\]|\([^)]*\))*')
_SURVIVED = re.compile(r'(\[(?:INFO|WARNING):[\w.]+\] |Exception ignored [^\n]*\s[^\n]{0,60})\Z')
_STOPPED = re.compile(
    r'rank (\d{1,6}): training stopped (?:in (setup)|at step (\d{1,9}) \((\w+)\)(?:, micro-batch (\d{1,6}))?)')
_STALLED = re.compile(r'(?s)rank (\d{1,6}): no progress for too long(.*?)(?=\[WARNING:swift|Traceback \(most|\Z)')
_PHASE_FRAMES = {
    'eval': r'in (?:evaluation_loop|prediction_step|evaluate)\b',
    'save': r'in (?:_save_checkpoint|save_model|save_pretrained)\b',
    'train': r'in (?:training_step|get_batch_samples|compute_loss|backward)\b',
}


def log_signs(log: Log) -> list[Sign]:
    signs = [*_errors(log), *_stalls(log), *_from_facts(log)]
    for sign in signs:
        if sign.step is None and sign.kind is not kinds.NAN:
            _place(sign, log)
    return signs


def _errors(log: Log) -> Iterator[Sign]:
    text = log.ending
    stopped: dict[int | None, re.Match[str]] = {int(match[1]): match for match in _STOPPED.finditer(text)}
    matches = (match for pattern in _SIGNS for match in islice(pattern.finditer(text), _MOST_MATCHES))
    for match in sorted(matches, key=re.Match.start):
        if (sign := _read_error(text, match)) is None:
            continue
        if sign.rank is None or 'local_rank' in match[0]:
            sign.rank = _launcher_rank(text, match)
        # A patched rank says where it was. A run on one rank has no prefix to say who speaks.
        if place := stopped.get(0 if sign.rank is None and len(stopped) == 1 else sign.rank):
            sign.rank, sign.phase = int(place[1]), place[2] or place[4]
            sign.step, sign.micro = (int(value) if value else None for value in (place[3], place[5]))
        yield sign


def _read_error(text: str, match: re.Match[str]) -> Sign | None:
    before = text[max(0, match.start() - 300):match.start()].rpartition('\n')[2]
    after = _LINE_END.split(text[match.start():match.start() + 600])[0]
    names = [name for name in _ERROR_NAME.finditer(before + after[:11]) if name.start() <= len(before)]
    lead = before[:names[-1].start()] if names else before
    line = before[len(lead):] + after if names else before[-120:] + after
    if re.search('Warning: |cuDNN said: ',
                 before[len(lead):] if names else before[-150:]) or 'ChildFailedError' in line[:90]:
        return None
    prefixes = _RANK_PREFIX.findall(before)
    rank = int(prefixes[-1]) if prefixes else None
    frames, survived = _traceback_before(text, match.start() - len(before) + len(lead), rank)
    generic = match.re.pattern in kinds.EXCEPTION.signs
    if survived or generic and not (frames or _ONLY_PREFIXES.fullmatch(lead)):
        return None
    kind = kinds.classify(line if generic else match[0] + '\n' + line, 'File "'.join(frames.split('File "')[-3:]))
    if kind is kinds.EXCEPTION and not generic:
        return None
    phase = next((phase for phase, pattern in _PHASE_FRAMES.items() if re.search(pattern, frames)), None)
    return Sign(kind, readable(line), rank, phase=phase, stacks=frames, detail=_detail(kind, line, text))


def _traceback_before(text: str, end: int, rank: int | None) -> tuple[str, bool]:
    """That rank's frames, out of the interleaved output of all; and whether the error was logged and survived."""
    window = text[max(0, end - 200_000):end]
    if rank is not None:
        pieces = _RANK_PREFIX.split(window)
        window = ''.join(piece for owner, piece in zip(pieces[1::2], pieces[2::2]) if int(owner) == rank)
    head, found, frames = window.rpartition(_TRACEBACK)
    last_frame = frames.rfind('File "')
    if last_frame < 0 or len(frames) - last_frame > 1500 or re.search(r'(Error|Exception): .*\n', frames[last_frame:]):
        return '', False  # The nearest traceback has had its error already.
    return frames[-20_000:], bool(found and _SURVIVED.search(head[-400:])) or '\xf0\x9f\x91\x86' in text[end:end + 600]


def _launcher_rank(text: str, match: re.Match[str]) -> int | None:
    """The rank that torchrun saw fail first: by its global number, if the summary is there."""
    root_cause = re.search(r'(?s)Root Cause \(first observed failure\).{0,600}?\brank +: (\d{1,6})', text[match.end():])
    failed = root_cause or re.search(r'failed \(exitcode: -?\d+\) local_rank: (\d{1,6})', text[match.start():])
    return int(failed[1]) if failed else None


def _detail(kind: kinds.Kind, line: str, text: str) -> str:
    if kind.name == 'gpu_oom':
        idle = _gib('{} is reserved by',
                    line) or _gib('{} reserved in total', line) - _gib('{} already allocated', line)
        if idle > max(1, 0.9 * _gib('Tried to allocate {}', line)):
            return (f'{idle:.1f} GiB was reserved but unused, which points to fragmentation too: set '
                    'PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.')
    if kind is kinds.TIMEOUT:
        operations = set(re.findall(r'SeqNum=(\d+), OpType=(\w+), NumelIn=(\d+)', text))
        if len({number for number, *_ in operations}) < len(operations):
            return 'The same SeqNum has different sizes on different ranks, so they took different paths.'
    return ''


def _gib(phrase: str, line: str) -> float:
    match = re.search(phrase.format(r'(\d+(?:\.\d+)?) ([GM])iB'), line)
    return float(match[1]) / (1 if match[2] == 'G' else 1024) if match else 0


def _stalls(log: Log) -> Iterator[Sign]:
    for match in _STALLED.finditer(log.ending, log.last_step_at):
        if f'rank {match[1]}: progress has resumed' not in log.ending[match.start():]:
            yield Sign(kinds.STALL, '', int(match[1]), stacks=readable(match[2][:200_000]))


def _from_facts(log: Log) -> Iterator[Sign]:
    facts = log.facts
    if 'nonfinite' in facts:
        line, rank, step, micro = facts['nonfinite']
        yield Sign(kinds.NAN, line, int(rank), int(step), 'train', int(micro))
    elif log.first_bad and log.bad_logs >= 3 and (log.bad_logs > 20 or not _is_start(log)):
        yield Sign(kinds.NAN, readable(log.first_bad[1]), step=log.first_bad[0], phase='train')
    if not log.finished:
        if log.returned_at is not None:
            yield Sign(kinds.RAISED, f'{log.name} ends with a summary at step {log.returned_at}, and no train_runtime')
        if reason := cpu_evidence(log):
            yield Sign(kinds.CPU_FALLBACK, reason)


def _is_start(log: Log) -> bool:
    """A few float16 overflows at the start are normal, while the loss itself is sound."""
    assert log.first_bad is not None
    sound_loss = re.search(r'''['"]loss['"]: ['"]?(?!0\.0['",}]|0['",}])\d''', log.first_bad[1])
    return bool(sound_loss) and not log.finished and (log.first_bad[0] or 0) <= 1 and (log.step or 0) <= 20


def cpu_evidence(log: Log) -> str | None:
    found = (log.facts[name][0] for name in ('cpu_warning', 'old_driver', 'no_gpu') if name in log.facts)
    return None if 'use_cpu' in log.facts else next(map(readable, found), None)


def _place(sign: Sign, log: Log) -> None:
    done = log.step
    if sign.phase == 'setup':
        return
    if done is None:
        sign.phase = sign.phase or ('setup' if sign.stacks and 'inner_training_loop' not in sign.stacks else None)
        return
    if sign.phase is None and sign.kind is not kinds.RAISED:
        sign.phase = 'eval' if log.evaluating else 'train' if done != log.total else None
    strides = [later - earlier for earlier, later in zip(log.metrics.steps[-3:], log.metrics.steps[-3:][1:])]
    if log.bars.step is not None or log.returned_at is not None or set(strides) == {1}:
        sign.step = done if sign.phase in ('eval', 'save') or done == log.total else done + 1
        sign.step_is_exact = not _has_gaps(log)


def _has_gaps(log: Log) -> bool:
    """tqdm prints at least every ten seconds, so a longer silence over several steps was cut out by the user."""
    points = list(zip(log.bars.steps[-200:], log.bars.elapsed[-200:]))
    return any(b[0] - a[0] > 10 and b[1] - a[1] > 600 for a, b in zip(points, points[1:]))
