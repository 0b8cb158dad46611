"""What a stock run's logs say about its data: the arguments, and the figures that a replay can be checked against."""
from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from swift_patch.diagnostics._schema import MEDIA_VARIABLE
from ..runs.decoding import read_chunks, readable

_START = re.compile(r'rank: -?\d{1,6}, local_rank: -?\d{1,6}, world_size: (\d{1,9})')
_ARGUMENTS = re.compile(r'args: (?:Sft|Pretrain|RLHF|Train|Megatron\w{1,20})Arguments\([ \t]*\n')
_LONGEST_ARGUMENTS = 1 << 20  # In characters. Some 400 arguments take 10,000, and a system prompt adds its own.
_ARGUMENT = re.compile(r'([a-z_]\w*)=(.*)')
_VARIABLE = re.compile(r'Using environment variable `(\w{1,60})`, Setting \w{1,60}: (.{0,1000})\. *$', re.MULTILINE)
_UNSET_VARIABLE = re.compile(r'through the environment variable: `(\w{1,60})`')
_SPREAD = r'([\d.]{1,20})[^\s,]{1,8}?([\d.]{8,20}), min=([\d.]{1,20}), max=([\d.]{1,20}), size=(\d{1,12})'
_FIRST_MATCHES = {
    'version': re.compile(r'swift\.__version__: ([\w.+]{1,40})'),
    'rows': re.compile(r'train_dataset: Dataset\(\{ *\n.{0,2000}\n.{0,200}?num_rows: (\d{1,12})'),
    'first_row': re.compile(r'INPUT_IDS\] \[([-\d, ]+)\]'),
    'lengths': re.compile(r'Dataset Token Length: ' + _SPREAD),
}
# A line of metrics, or the start of the summary with which ms-swift ends an attempt in logging.jsonl.
_LINE = re.compile(r'''\{['"]loss['"][^{}]{1,8000}\}|\{[^{}\n]{0,400}"model_parameter_info": ''')
_SUMMARY = re.compile(r'"train_dataset": "' + _SPREAD)
_POSITION = re.compile(r'''global_step/max_steps['"]: ['"](\d{1,9})/(\d{1,9})''')
_EPOCH = re.compile(r'''['"]epoch['"]: ['"]?(\d{1,9}(?:\.\d{1,20})?)['",}]''')
_ACCURACY = re.compile(r'"token_acc": (0\.\d{1,20})[,}]')  # Only logging.jsonl has it with all its digits.
_BAR = re.compile(r'(Train|Val): +\d{1,3}%\|[^|\n]{0,1200}\| *(\d{1,9})/(\d{1,9}) ')
_ENDING_CHARS = 1 << 20  # The last bar is followed by the tracebacks of all ranks.


class Line(NamedTuple):
    """A line of training metrics."""
    step: int
    total: int
    epoch: str | None  # as printed, since its digits say how exact it is
    token_acc: float | None


@dataclass
class Logged:
    """Of the last attempt in each file."""
    arguments: dict[str, str] = field(default_factory=dict)
    world_size: int | None = None
    version: str | None = None
    variables: dict[str, str | None] = field(default_factory=dict)  # None: it was not set
    rows: int | None = None  # for training, before packing
    first_row: list[int] | None = None  # its tokens
    lengths: list[tuple[float, ...]] = field(default_factory=list)  # mean, deviation, least, most and count
    lines: list[list[Line]] = field(default_factory=list)  # by file
    total: int | None = None  # of the training bar
    evaluated_batches: int = 0  # of an evaluation that did not finish


def read_logged(paths: Sequence[Path]) -> Logged:
    logged = Logged()
    for path in paths:
        if path.stat().st_size:
            _Attempt.last_in(path).add_to(logged)
    return logged


class _Attempt:

    def __init__(self, world_size: int | None = None) -> None:
        self._world_size = world_size
        self._arguments: str | None = None  # the text from their start on
        self._matches: dict[str, tuple[str, ...]] = {}
        self._variables: dict[str, str | None] = {}
        self._lines: list[Line] = []
        self._has_ended = False
        self._ending = ''

    @classmethod
    def last_in(cls, path: Path) -> _Attempt:
        attempt = cls()
        for chunk in read_chunks(path, lambda size: None):
            if starts := list(_START.finditer(chunk)):
                attempt, chunk = cls(int(starts[-1][1])), chunk[starts[-1].end():]
            attempt._feed(chunk)
        return attempt

    def _feed(self, chunk: str) -> None:
        if self._arguments is not None:
            self._arguments += chunk[:_LONGEST_ARGUMENTS - len(self._arguments)]
        elif start := _ARGUMENTS.search(chunk):
            self._arguments = chunk[start.end():start.end() + _LONGEST_ARGUMENTS]
        for name, pattern in _FIRST_MATCHES.items():
            if name not in self._matches and (match := pattern.search(chunk)):
                self._matches[name] = match.groups()
        self._variables.update(dict.fromkeys(_UNSET_VARIABLE.findall(chunk)))
        self._variables.update((name, readable(value)) for name, value in _VARIABLE.findall(chunk))
        for text in _LINE.findall(chunk):
            if not text.endswith('}'):
                self._end(text)
            elif line := _metrics(text):
                self._add(line)
        self._ending = (self._ending + chunk)[-_ENDING_CHARS:]

    def _end(self, summary: str) -> None:
        if self._has_ended:
            self._forget()
        if match := _SUMMARY.search(summary):
            self._matches['summary'] = match.groups()
        self._has_ended = True

    def _add(self, line: Line) -> None:
        """An attempt that was killed has no summary, so the next one shows only by its steps."""
        last = self._lines[-1] if self._lines else line
        if self._has_ended or line.step < last.step or line.total != last.total:
            self._forget()
        if not self._lines or line.step > last.step:
            self._lines.append(line)

    def _forget(self) -> None:
        self._lines, self._has_ended = [], False
        self._matches.pop('summary', None)

    def add_to(self, logged: Logged) -> None:
        matches = self._matches
        logged.arguments = logged.arguments or _split_arguments(readable(self._arguments or ''))
        logged.world_size = logged.world_size or self._world_size
        logged.variables.update(each for each in self._variables.items() if MEDIA_VARIABLE.fullmatch(each[0]))
        logged.lengths += [tuple(map(float, matches[name])) for name in ('lengths', 'summary') if name in matches]
        logged.lines.append(self._lines)
        if 'version' in matches:
            logged.version = matches['version'][0]
        if 'rows' in matches:
            logged.rows = int(matches['rows'][0])
        if 'first_row' in matches:
            logged.first_row = [int(token) for token in re.findall(r'-?\d{1,12}', matches['first_row'][0])]
        for label, done, total in _BAR.findall(self._ending):
            if label == 'Train':
                logged.total = int(total)
            else:
                logged.evaluated_batches = int(done) if int(done) < int(total) else 0


def _metrics(text: str) -> Line | None:
    position, epoch, accuracy = (pattern.search(text) for pattern in (_POSITION, _EPOCH, _ACCURACY))
    if position is None:
        return None
    return Line(
        int(position[1]), int(position[2]), epoch[1] if epoch else None,
        float(accuracy[1]) if accuracy else None)


def _split_arguments(text: str) -> dict[str, str]:
    """One `name=value,` on each line, in the order of the alphabet, and then `)`. Empty if the list is cut off.

    A value may have several lines. Every line may start with a time or a host, which has as many words each time.
    """
    lines = text.split('\n')
    if lines[0] != lines[0].rstrip():  # They were copied from a terminal, which pads them.
        lines = [line.rstrip() for line in lines]
    first = re.search(r'(?<!\S)[a-z_]\w*=\S*,$', lines[0])
    if first is None:
        return {}
    prefix = re.compile(r'\s*' + r'\S+\s+' * len(lines[0][:first.start()].split()) if first.start() else '')
    values: dict[str, str] = {}
    name = ''
    for line in (prefix.sub('', line, count=1) for line in lines):
        is_complete = not name or values[name].endswith(',')
        if is_complete and line == ')':
            return {name: value[:-1] for name, value in values.items()}
        if is_complete and (argument := _ARGUMENT.fullmatch(line)) and argument[1] > name:
            name = argument[1]
            values[name] = argument[2]
        elif name:
            values[name] += '\n' + line
    return {}
