"""Finds the errors in the ending of a log, each with its rank and its traceback."""
from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from swift_patch.diagnostics._schema import Kind
from ._facts import LoggedError
from ._messages import Message
from ._old_logs import BEFORE_QUOTED_ERROR
from .decoding import readable

TRACEBACK = 'Traceback (most recent call last)'

_MOST_MATCHES = 256  # Of one sign. Every rank repeats an error, and the first ones say all.
# A log may have lost its line breaks, so each look around a sign has a limit, in characters.
_LINE_BEFORE, _LINE_AFTER = 300, 600
_SHOWN_BEFORE = 120  # Of a line that names no error, this much before the sign is evidence.
_WARNING_REACH = 150  # In such a line, a warning that starts this near owns the sign.
_NAME_REACH = len('Exception: ')  # The name of an error may end this far into the sign.
_LAUNCHER_NAME_REACH = 90  # Room for the launcher's error with its module path.
_TRACEBACK_REACH = 200_000  # Room for the interleaved tracebacks of a node's ranks.
_KEPT_FRAMES = 20_000  # Some hundred frames, which reach from the error out to the training loop.
_LAST_FRAME_REACH = 1500  # An error that is further from the last frame does not belong to it.
_LOGGER_REACH = 400  # Room for what a logger prints before a traceback.

_RANK_PREFIX = re.compile(r'\[[Rr]ank ?(\d{1,6})\]')
# Where the line breaks are lost, the start of the next line ends this one.
_LINE_END = re.compile(r'\n|\[rank\d+\]: |Traceback \(most| [WE]\d{4} ')
_ERROR_NAME = re.compile(r'[A-Za-z_.0-9]*(?:Error|Exception)(?=: |$)')
# What may stand before an error that has lost its traceback: prefixes and time stamps, but no words.
_ONLY_PREFIXES = re.compile(r'(?:[\s>`:|\dTZ.+-]|\[[^\]]*\]|\([^)]*\))*')
_LOGGED_AND_SURVIVED = re.compile(r'(\[(?:INFO|WARNING):[\w.]+\] |Exception ignored [^\n]*\s[^\n]{0,60})\Z')
# A sign that follows one of these is only spoken of: by a warning, or by the patch in a report on attention.
_BEFORE_MERE_MENTION = ('Warning: ', '[INFO:swift.diagnostics', BEFORE_QUOTED_ERROR)
# When ms-swift drops a bad row, it prints the traceback and then a warning that points up at it.
_DROPPED_ROW_MARK = '\N{WHITE UP POINTING BACKHAND INDEX}'.encode().decode('latin-1')
_ROOT_CAUSE = re.compile(r'(?s)Root Cause \(first observed failure\)(?=.{0,600}?\brank +: (\d{1,6}))')
_FAILED_LOCAL_RANK = re.compile(r'failed \(exitcode: -?\d+\) local_rank: (\d{1,6})')


class _Line(NamedTuple):
    lead: str  # what stands before the name of the error, or before the sign if there is no name
    text: str
    start: int  # where `lead` ends in the log
    rank: int | None  # by its prefix
    is_harmless: bool


def find_errors(text: str, messages: Sequence[Message], signs: Iterable[str]) -> Iterator[LoggedError]:
    matches = [match for sign in signs for match in islice(re.finditer(sign, text), _MOST_MATCHES)]
    quoting = [message for message in messages if message.notice.kind == Kind.FALLBACK]
    launcher = _Launcher(text)
    for match in sorted(matches, key=re.Match.start):
        line = _line_of(text, match)
        if line.is_harmless or any(message.start <= match.start() < message.end for message in quoting):
            continue
        frames, survived = _traceback_before(text, line.start, line.rank)
        if survived:
            continue
        # The prefix of a launcher's line is not that of the rank which the line is about.
        rank = launcher.blamed_after(match) if line.rank is None or 'local_rank' in match[0] else line.rank
        yield LoggedError(
            sign=match.re.pattern,
            matched=match[0],
            line=readable(line.text),
            rank=rank,
            frames=frames,
            stands_alone=bool(_ONLY_PREFIXES.fullmatch(line.lead)))


def _line_of(text: str, match: re.Match[str]) -> _Line:
    at = match.start()
    before = text[max(0, at - _LINE_BEFORE):at].rpartition('\n')[2]
    after = _LINE_END.split(text[at:at + _LINE_AFTER])[0]
    names = [name for name in _ERROR_NAME.finditer(before + after[:_NAME_REACH]) if name.start() <= len(before)]
    if names:
        lead, introduction = before[:names[-1].start()], before[names[-1].start():]
        line = introduction + after
    else:
        lead, introduction = before, before[-_WARNING_REACH:]
        line = before[-_SHOWN_BEFORE:] + after
    is_mentioned = any(mark in introduction for mark in _BEFORE_MERE_MENTION)
    is_launchers_echo = 'ChildFailedError' in line[:_LAUNCHER_NAME_REACH]
    prefixes = _RANK_PREFIX.findall(before)
    rank = int(prefixes[-1]) if prefixes else None
    return _Line(lead, line, at - len(before) + len(lead), rank, is_harmless=is_mentioned or is_launchers_echo)


def _traceback_before(text: str, end: int, rank: int | None) -> tuple[str, bool]:
    """That rank's frames, out of the interleaved output of all; and whether the error was logged and survived."""
    window = text[max(0, end - _TRACEBACK_REACH):end]
    if rank is not None:
        pieces = _RANK_PREFIX.split(window)
        window = ''.join(piece for owner, piece in zip(pieces[1::2], pieces[2::2]) if int(owner) == rank)
    head, heading, frames = window.rpartition(TRACEBACK)
    last_frame = frames.rfind('File "')
    if last_frame < 0 or len(frames) - last_frame > _LAST_FRAME_REACH:
        return '', False
    if re.search(r'(Error|Exception): .*\n', frames[last_frame:]):  # That traceback has had its error already.
        return '', False
    was_logged = bool(heading and _LOGGED_AND_SURVIVED.search(head[-_LOGGER_REACH:]))
    return frames[-_KEPT_FRAMES:], was_logged or _DROPPED_ROW_MARK in text[end:end + _LINE_AFTER]


class _Launcher:
    """Which rank torchrun saw fail first: by its global number, if the summary is there."""

    def __init__(self, text: str) -> None:
        self._root_causes = [(match.start(), int(match[1])) for match in _ROOT_CAUSE.finditer(text)]
        self._local_ranks = [(match.start(), int(match[1])) for match in _FAILED_LOCAL_RANK.finditer(text)]

    def blamed_after(self, match: re.Match[str]) -> int | None:
        for verdicts, start in ((self._root_causes, match.end()), (self._local_ranks, match.start())):
            at = bisect_left(verdicts, (start, 0))
            if at < len(verdicts):
                return verdicts[at][1]
        return None
