"""Reads a console log or a `logging.jsonl` in one pass. It relies on no line breaks and on no prefix."""
from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import merge
from pathlib import Path

from swift_patch.diagnostics._schema import Kind
from .._catalogue import say
from ._facts import NONFINITE_LOSS_WEIGHT
from ._messages import Message, split_messages
from .decoding import read_chunks
from .progress import BAR, COLUMNS, METRICS, Progress, bar_role, clock, duration, metric_fields, number

ENDING_CHARS = 1 << 22
_LOOK_BACK = 64  # What is kept of a chunk, because the label of the next chunk's first bar may be in it.
_LABEL_REACH, _LABEL_CHARS = 30, 20  # Before a bar's `%`: room for its percentage and the end of its label.
_MOST_UNLABELLED_BARS = 16  # A run has a few. The limit keeps a log of ever new bars from taking quadratic time.
# What others than the patch print, and counts wherever it stands.
# Each pattern starts with a literal, which keeps the search fast.
_FACTS = {
    'old_driver': r'driver on your system is too old[^.\n]{0,60}',
    'no_gpu': r'n_gpu(?:: |=)0\b',
    'use_cpu': r'''use_cpu(?:=|['"]: | )[Tt]rue''',
    'kernel_warning': r'Detected kernel version',
    'other_attention': r'''attn_impl(?:=|['"]: | )['"]?(?:flash|eager)''',
    'group_by_length': r'''group_by_length(?:=|['"]: | )[Tt]rue''',
    'resumed': r'''resume_from_checkpoint(?:=|['"]: | )[^\s,]{0,400}checkpoint-(\d{1,9})''',
}
_FACT_PATTERNS = {name: re.compile(pattern) for name, pattern in _FACTS.items()}


@dataclass
class Log:
    """What one pass over a log keeps of it."""
    name: str
    bars: Progress = field(default_factory=Progress)
    metrics: Progress = field(default_factory=Progress)
    evaluations: dict[int, float] = field(default_factory=dict)  # after which step: seconds
    facts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the first match of each, and its groups
    finished: bool = False
    returned_at: int | None = None  # ms-swift ends `logging.jsonl` with this step, after an exception too
    evaluating: bool = False
    bad_logs: int = 0  # how many of the last metric lines in a row are not finite
    first_bad: tuple[int | None, str] | None = None  # the step and the text of the first of them
    ending: str = ''  # the text from the last but one step on; an error before that was survived
    last_step_at: int = 0  # where in `ending` the last step is

    @property
    def step(self) -> int | None:
        """The last step known to be finished."""
        known = [self.bars.step, self.metrics.step, self.returned_at]
        if 'resumed' in self.facts and self.bars.step == 0:
            known.append(int(self.facts['resumed'][1]))
        return max((step for step in known if step is not None), default=None)

    @property
    def total(self) -> int | None:
        return self.bars.total or self.metrics.total


def read_log(path: Path, on_read: Callable[[int], object] = lambda size: None) -> Log:
    reader = _Reader(Log(say('reading.stdin') if str(path) == '-' else str(path)))
    for chunk in read_chunks(path, on_read):
        reader.feed(chunk)
    return reader.finish()


class _Reader:

    def __init__(self, log: Log) -> None:
        self.log = log
        self._unlabelled: dict[int, Progress] = {}  # by total: transformers labels neither of its two bars
        self._text, self._offset = '', 0  # the text that may still matter, and where it starts in the log
        self._advances: deque[int] = deque([0, 0], maxlen=2)
        self._step = -1
        self._saw_metrics = False

    def feed(self, chunk: str) -> None:
        start, self._text = len(self._text), self._text + chunk
        for name, pattern in _FACT_PATTERNS.items():
            if name not in self.log.facts and (match := pattern.search(chunk)):
                self.log.facts[name] = (match[0], *match.groups())
        for message in split_messages(chunk)[1]:
            self._message(message)
        for match in merge(BAR.finditer(self._text, start), METRICS.finditer(self._text, start), key=re.Match.start):
            (self._bar if match.re is BAR else self._metrics)(match)
        self._forget(min(self._advances[0] - self._offset, len(self._text) - _LOOK_BACK))

    def finish(self) -> Log:
        log = self.log
        log.ending, log.last_step_at = self._text, max(0, self._advances[1] - self._offset)
        if returned := re.findall(r'"global_step": (\d{1,9}), "log_history"', self._text[log.last_step_at:]):
            log.returned_at = int(returned[-1])
        if log.bars.step is None and (bars := self._training_bar()) is not None:
            # A lone finished bar without a metric line belongs to the set-up, if anything follows it.
            if self._saw_metrics or bars.step != bars.total or 'Traceback' not in self._text:
                log.bars = bars
        return log

    def _message(self, message: Message) -> None:
        """Keeps the first of each kind that counts wherever it stands. The others count only in the ending."""
        notice, facts = message.notice, self.log.facts
        rank, step, micro = ('' if value is None else str(value) for value in (notice.rank, notice.step, notice.micro))
        if notice.kind == Kind.START and notice.guard == 'auto':
            facts.setdefault('auto_guard', (message.quote, ))
        elif notice.kind == Kind.CPU_FALLBACK:
            facts.setdefault('cpu_notice' if message.has_tag else 'cpu_warning', (message.quote, ))
        elif notice.kind == Kind.FALLBACK:
            facts.setdefault('fallback', (message.quote, rank, step))
        elif notice.kind == Kind.NONFINITE:
            facts.setdefault('nonfinite', (message.quote, rank, step, micro))

    def _forget(self, length: int) -> None:
        """Of an ending too long to keep, the start has the first error and the end has the launcher's verdict."""
        if length > 0:
            self._text, self._offset = self._text[length:], self._offset + length
        if len(self._text) > 2 * ENDING_CHARS:
            self._text = self._text[:ENDING_CHARS] + self._text[-ENDING_CHARS:]

    def _training_bar(self) -> Progress | None:
        if self.log.bars.step is not None:
            return self.log.bars
        if self.log.metrics.total:
            return self._unlabelled.get(self.log.metrics.total)
        # An evaluation bar lives shorter than the training bar that it interrupts, and so does a bar of the set-up.
        bars = list(self._unlabelled.values())
        bars = [bar for bar in bars if bar.step != bar.total or self._saw_metrics] or bars
        return max(bars, key=lambda bar: bar.elapsed[-1] if bar.elapsed else 0, default=None)

    def _bar(self, match: re.Match[str]) -> None:
        log, before = self.log, self._text[max(0, match.start() - _LABEL_REACH):match.start()]
        role = bar_role(before.rstrip('0123456789 ')[-_LABEL_CHARS:])
        step, total, elapsed = int(match[1]), int(match[2]), clock(match[3], match[4])
        if role == 'other' or step > total:
            return
        bars = log.bars
        if role == 'plain' and (total in self._unlabelled or len(self._unlabelled) < _MOST_UNLABELLED_BARS):
            bars = self._unlabelled.setdefault(total, Progress(total))
            if not bars.add(step, elapsed):
                return
            if len(self._unlabelled) == 1 or bars is self._training_bar():
                return self._advance(step, match.end(), restarted=step < self._step)
        elif role == 'train':
            attempt, bars.total = bars.attempt, total
            if bars.add(step, elapsed):
                self._advance(step, match.end(), restarted=bars.attempt != attempt)
            return
        if self._step >= 0:
            log.evaluating = step < total
            log.evaluations[self._step] = elapsed

    def _metrics(self, match: re.Match[str]) -> None:
        log, fields = self.log, metric_fields(match[0])
        if self._text.endswith(('}, ', '": ['), 0, match.start()):  # the history that ms-swift writes at the end
            return
        position = re.fullmatch(r'(\d{1,9})(?:/(\d{1,9}))?',
                                fields.get('global_step/max_steps', fields.get('global_step', '')))
        step = int(position[1]) if position else None
        if 'train_runtime' in fields:
            log.finished = True
            self._advances.extend([self._offset + match.end()] * 2)
        elif 'eval_runtime' in fields:
            log.evaluating = False
            log.evaluations[self._step if step is None else step] = number(fields['eval_runtime'], 0)
        elif 'loss' in fields:
            self._saw_metrics = True
            if position and step is not None:
                attempt, values = log.metrics.attempt, {key: number(fields[key]) for key in COLUMNS if key in fields}
                log.metrics.total = int(position[2]) if position[2] else None
                if not log.metrics.add(step, duration(fields.get('elapsed_time', '')), values):
                    return
                self._advance(step, match.end(), restarted=log.metrics.attempt != attempt and log.bars.step is None)
            self._check_finite(fields, self._step if step is None and self._step > 0 else step, match[0])

    def _check_finite(self, fields: dict[str, str], step: int | None, text: str) -> None:
        loss, norm = number(fields['loss'], 1), number(fields.get('grad_norm'), 1)
        # transformers' filter turns losses that are not finite into 0. In reinforcement learning, 0 is a normal loss.
        vanished = loss == 0 and (norm == 0 or 'grad_norm' not in fields) and 'reward' not in fields
        if math.isfinite(loss) and math.isfinite(norm) and not vanished:
            self.log.bad_logs, self.log.first_bad = 0, None
        else:
            self.log.bad_logs += 1 if math.isfinite(loss) else NONFINITE_LOSS_WEIGHT
            self.log.first_bad = self.log.first_bad or (step, text)

    def _advance(self, step: int, position: int, restarted: bool) -> None:
        if restarted and self._step > 0:  # What the attempt before ended in is not this one's failure.
            self.log.metrics.step = self.log.metrics.step and min(self.log.metrics.step, step)
        if restarted or step > self._step:
            self._advances.extend([self._offset + position] * (2 if restarted or step == 0 else 1))
            self._step = step
            self.log.finished = self.log.evaluating = False
