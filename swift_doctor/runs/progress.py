"""Steps against elapsed time, from progress bars and metric lines."""
from __future__ import annotations

import math
import re
from array import array
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import lru_cache

from swift_patch.diagnostics._schema import LogKey

BAR = re.compile(r'%\|[^|\n]{0,1200}\| *(\d{1,9})/(\d{1,9}) +\[(?:(\d{1,3}) days?, )?(\d{1,6}(?::\d\d){1,2})<'
                 r'[^\]\n]{0,40}?(?:it/s|s/it)')
METRICS = re.compile(r'''\{['"][^{}]{1,8000}\}''')
PATCH_KEYS = (LogKey.TIME, LogKey.TOKENS, LogKey.LEN_MEAN, LogKey.LEN_MAX, LogKey.PADDING_RATIO, LogKey.NEW_SHAPES)
COLUMNS = (*PATCH_KEYS, 'memory(GiB)', 'train_speed(s/it)', 'train_speed(iter/s)')
_KEYS = ('loss', 'grad_norm', 'global_step', 'global_step/max_steps', 'elapsed_time', 'eval_runtime', 'train_runtime',
         'reward', *COLUMNS)
_FIELD = re.compile(rf'''['"]({'|'.join(map(re.escape, _KEYS))})['"]: *['"]?([^,'"}}]*)''')
_DURATION = re.compile(r'(?:(\d{1,4})d *)?(?:(\d{1,6})h *)?(?:(\d{1,6})m *)?(\d{1,9}(?:\.\d+)?)s')
_TICK_SECONDS = 1  # Elapsed time is printed in whole seconds, so it may seem to go back by that much.
_LATE_OUTPUT_SHARE = 0.5  # A line that comes late shows nearly the current time, and a restart a small part of it.


def metric_fields(line: str) -> dict[str, str]:
    return dict(_FIELD.findall(line))


def number(text: str | None, default: float = math.nan) -> float:
    try:
        return default if text is None else float(text)
    except ValueError:
        return default


def duration(text: str) -> float:
    """`3h 14m 25s`"""
    match = _DURATION.fullmatch(text)
    return sum(float(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1))) if match else math.nan


def clock(days: str | None, text: str) -> int:
    """`MM:SS` or `H:MM:SS`"""
    seconds = 0
    for part in text.split(':'):
        seconds = seconds * 60 + int(part)
    return int(days or 0) * 86400 + seconds


@lru_cache(maxsize=256)
def bar_role(before: str) -> str:
    """train, eval, other, or plain for a bar with no label. `before` is the text up to the percentage."""
    label = before.rsplit('\n', 1)[-1]
    if not label.endswith(':') or re.search(r'(\]|(^| )[\w.-]*\d):$', label) and 'poch' not in label:
        return 'plain'  # A prefix is no label: `[rank0]:`, `node-1:`, a time.
    if re.search(r'(Train(ing)?|[Ee]poch [\d/]+):$', label):
        return 'train'
    return 'eval' if re.search(r'(Val|Validation|Eval|Evaluating|Evaluation):$', label) else 'other'


@dataclass
class Progress:
    """One source's points. After a restart the new attempt replaces the steps that it makes again."""
    total: int | None = None
    step: int | None = None  # the last one finished
    steps: array = field(default_factory=lambda: array('q'))
    elapsed: array = field(default_factory=lambda: array('d'))
    attempts: array = field(default_factory=lambda: array('l'))
    columns: dict[str, array] = field(default_factory=dict)
    attempt: int = 0

    def add(self, step: int, elapsed: float, values: dict[str, float] | None = None) -> bool:
        """Says whether that was news. Bars repeat their step, and late output may repeat an earlier one."""
        if step == self.step:
            return False
        last = self.elapsed[-1] if self.step and self.steps else 0
        backwards = self.step is not None and step < self.step
        clock_was_reset = elapsed < _LATE_OUTPUT_SHARE * last or (elapsed < last - _TICK_SECONDS and not backwards)
        # Without a clock that could show a reset, a step that goes back must be taken for a restart.
        if step == 0 or clock_was_reset or (backwards and not last >= 2 * _TICK_SECONDS):
            self.attempt += 1
        elif backwards:
            return False
        self.step = step
        if step:  # A resumed bar also starts at 0, so the time from there says nothing.
            if self.steps and step <= self.steps[-1]:
                keep = bisect_left(self.steps, step)
                for column in (self.steps, self.elapsed, self.attempts, *self.columns.values()):
                    del column[keep:]
            if values:
                for name in values.keys() - self.columns.keys():
                    self.columns[name] = array('d', [math.nan]) * len(self.steps)
            for name, column in self.columns.items():
                column.append((values or {}).get(name, math.nan))
            self.steps.append(step)
            self.elapsed.append(elapsed)
            self.attempts.append(self.attempt)
        return True
