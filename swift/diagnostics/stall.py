# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Writes this rank's stacks when it makes no progress for SWIFT_STALL_SECONDS. It kills nothing."""
import faulthandler
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from typing import Any, Dict, Optional

from .messages import never_raises, warn
from .step_tracker import StepTracker

MIN_SECONDS, MIN_SECONDS_AROUND_PAUSES, STEP_TIMES = 300., 1800., 10


def _read_seconds() -> Optional[float]:
    text = os.environ.get('SWIFT_STALL_SECONDS', '').strip()
    if text.replace('.', '', 1).isdecimal():
        return min(float(text), 1e8)
    if text:
        warn(f'SWIFT_STALL_SECONDS={text!r} is not a number of seconds; following the step time instead')
    return None


class StallWatch:
    """A thread dumps the stacks, which is safe while others run. It also keeps putting off faulthandler's timer, so
    that one fires only if the thread cannot get the GIL. Both write to a relay process, which needs no GIL of ours."""

    def __init__(self, tracker: StepTracker) -> None:
        self._tracker, self._seconds = tracker, _read_seconds()
        self._step_seconds = self._pause_seconds = 0.
        self._after_pause = False
        self._stopped = threading.Event()
        tracker.on_step.append(self._learn)

    def _learn(self, step: Dict[str, Any]) -> None:
        self._step_seconds = max(0.9 * self._step_seconds, step['compute_s'] + step['data_s'] + step['sync_s'])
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
        script = os.path.join(os.path.dirname(__file__), 'stall_relay.py')
        command = [sys.executable, '-I', script, os.environ.get('RANK', '0'), self._tracker.records.path or '']
        relay = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL))
        stack.callback(relay.kill)  # Loader workers may hold its pipe open.
        thread = threading.Thread(target=never_raises(self._watch, 'stalls are not watched'), args=[relay], daemon=True)
        thread.start()
        stack.callback(faulthandler.cancel_dump_traceback_later)
        stack.callback(thread.join)
        stack.callback(self._stopped.set)

    def _watch(self, relay: Any) -> None:
        tracker, tick = self._tracker, min(1., self.limit() / 4)
        while not self._stopped.is_set():
            since = tracker.stage_start
            deadline = since + self.limit()
            backstop = max(deadline, time.perf_counter()) + 4 * tick
            faulthandler.dump_traceback_later(max(backstop - time.perf_counter(), tick), file=relay.stdin)
            self._stopped.wait(tick)
            if time.perf_counter() < backstop:
                if time.perf_counter() < deadline or tracker.stage_start != since:
                    continue
                faulthandler.cancel_dump_traceback_later()
                faulthandler.dump_traceback(relay.stdin)
            while tracker.stage_start == since and not self._stopped.wait(tick):
                pass
            if not self._stopped.wait(0.5):  # The relay writes first.
                tracker.records.write('stall_end')
                warn('progress has resumed: that was a slow spell, not a hang')
