# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Writes this rank's stacks when it makes no progress for SWIFT_STALL_SECONDS. It kills nothing.

A thread dumps the stacks, which is safe while others run. It cannot if the hang holds the GIL, so it also keeps putting
off an alarm in a relay process, which then sends it a signal. faulthandler's own timer is left to the user.
"""
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from typing import Optional

from ._schema import Kind, Step
from ._settings import Settings
from ._stack_dumps import dump_on_signal
from ._tracker import Tracker
from .messages import _rank, _report, never_raises
from .stall_relay import _alarm

MIN_SECONDS, MIN_SECONDS_AROUND_PAUSES, STEP_TIMES = 300., 1800., 10
_FADING = 0.9  # A slow step keeps the limit up for some ten steps more.
_LONGEST_TICK = 1.
_TICKS_OF_GRACE = 4  # The thread has this long to dump the stacks itself, before the relay steps in.
_RELAY_SECONDS = 0.5  # The relay needs this long to record a stall, whose end must be recorded after it.


class _Relay:
    """The process of stall_relay.py, which needs no GIL of ours."""

    def __init__(self, records_path: Optional[str], stack: ExitStack) -> None:
        script = os.path.join(os.path.dirname(__file__), 'stall_relay.py')
        command = [sys.executable, '-E', '-S', '-B', script, str(_rank()), records_path or '']
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        stack.enter_context(self._process)
        stack.callback(self._process.kill)  # Loader workers may hold its pipe open.
        assert self._process.stdin is not None
        self._pipe = self._process.stdin.fileno()
        # Only on Linux can another process signal one thread. Sent to the main thread, it would cut a sleep short.
        self._dump = dump_on_signal(
            signal.SIGURG, self._pipe, stack, all_threads=True) if sys.platform == 'linux' else None

    def set_alarm(self, seconds: Optional[float]) -> bool:
        """Replaces the alarm before it; None only cancels. Says whether one is set now."""
        if self._process.poll() is not None:
            raise RuntimeError('the relay process has ended')
        if self._dump is None or not self._dump.is_in_place():
            seconds = None
        os.write(self._pipe, _alarm(threading.get_native_id(), seconds))
        return seconds is not None

    def dump_stacks(self) -> None:
        faulthandler.dump_traceback(self._pipe)


class StallWatch:

    def __init__(self, tracker: Tracker, settings: Optional[Settings] = None) -> None:
        self._tracker, self._seconds = tracker, (settings or Settings()).stall_seconds
        self._step_seconds = self._pause_seconds = 0.
        self._after_pause = False
        self._stopped = threading.Event()
        self._tick = min(_LONGEST_TICK, self.limit() / _TICKS_OF_GRACE)
        tracker.on_step.append(self._learn)

    def _learn(self, step: Step) -> None:
        self._step_seconds = max(_FADING * self._step_seconds, step['compute_s'] + step['data_s'] + step['sync_s'])
        self._pause_seconds = max(self._pause_seconds, step['eval_s'] + step['save_s'])
        # Until the next step is done, this rank may be waiting for another that still evaluates or saves.
        self._after_pause = self._tracker.trainer.control.should_save or self._tracker.trainer.control.should_evaluate

    def limit(self) -> float:
        if self._seconds is not None:
            return self._seconds
        if self._after_pause or self._tracker.stage in ('eval', 'save'):
            return max(MIN_SECONDS_AROUND_PAUSES, STEP_TIMES * max(self._step_seconds, self._pause_seconds))
        return max(MIN_SECONDS, STEP_TIMES * self._step_seconds)

    def start(self, stack: ExitStack) -> None:
        if self._seconds == 0:
            return
        relay = _Relay(self._tracker.records.path, stack)
        thread = threading.Thread(target=never_raises(self._watch, 'stalls are not watched'), args=[relay], daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self._stopped.set)

    def _watch(self, relay: _Relay) -> None:
        while not self._stopped.is_set():
            last_progress = self._tracker.stage_start
            if self._tick_finds_stall(relay, last_progress):
                self._wait_for_progress(last_progress)

    def _tick_finds_stall(self, relay: _Relay, last_progress: float) -> bool:
        """If so, the stacks have been dumped."""
        deadline = last_progress + self.limit()
        alarm_time = max(deadline, time.perf_counter()) + _TICKS_OF_GRACE * self._tick
        has_alarm = relay.set_alarm(alarm_time - time.perf_counter())
        self._stopped.wait(self._tick)
        now = time.perf_counter()
        if has_alarm and now >= alarm_time:  # This thread had no GIL, and the alarm went off.
            return True
        is_stalled = now >= deadline and self._tracker.stage_start == last_progress
        if is_stalled:
            relay.set_alarm(None)
            relay.dump_stacks()
        return is_stalled

    def _wait_for_progress(self, last_progress: float) -> None:
        while self._tracker.stage_start == last_progress and not self._stopped.is_set():
            self._stopped.wait(self._tick)
        if not self._stopped.wait(_RELAY_SECONDS):
            self._tracker.records.write(Kind.STALL_END)
            _report(Kind.STALL_END, 'progress has resumed: that was a slow spell, not a hang')
