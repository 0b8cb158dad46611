# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Says where this rank was when it raised, crashed, stalled or met a loss that is not finite. Uses no collective."""
import faulthandler
import math
import os
import shlex
import signal
import torch
import traceback
from contextlib import ExitStack, suppress
from typing import Any, Callable, Dict, List, Optional, Tuple

from .hooks import add_callback, train_hook, wrap_method
from .messages import never_raises, warn
from .stall import StallWatch
from .step_tracker import StepTracker


def _place(phase: str, step: Optional[int], batch: Dict[str, Any]) -> str:
    place = f'in {phase}' if step is None else f'at step {step} ({phase})'
    if batch:
        place += f', micro-batch {batch["micro"]}'
    if 'lengths' in batch:
        place += f', lengths {sorted(batch["lengths"], reverse=True)[:16]} of {len(batch["lengths"])} sequences'
    return place


def _report_exception(tracker: StepTracker, kind: Any, error: Optional[BaseException], trace: Any) -> None:
    if error is None:
        return
    position, records = tracker.position(), tracker.records
    frames = [f'{frame.filename}:{frame.name}: {frame.line}' for frame in traceback.extract_tb(trace)[-40:]]
    details = {'type': kind.__name__, 'message': str(error)[:2000], 'frames': frames}
    records.write('exception', **position, stage=tracker.stage, micro=tracker.batch.get('micro'), **details)
    message = f'training stopped {_place(batch=tracker.batch, **position)}, by {kind.__name__}.'
    if records.path:
        message += (
            f'\n  Every batch of this rank is listed in {records.path}'
            f'\n  If you have swift-doctor, run: swift-doctor explain {shlex.quote(tracker.trainer.args.output_dir)}')
    warn(message)


def _keep_last_stacks(records_path: str, stack: ExitStack) -> None:
    """A segfault or a SIGTERM leaves a stack, and then takes its usual course. A SIGKILL is known by leaving none."""
    with open(records_path[:-len('jsonl')] + 'stacks', 'ab', buffering=0) as file:
        file.write(b'== start\n')
        descriptor = os.dup(file.fileno())
    stack.callback(os.close, descriptor)
    if faulthandler.is_enabled():
        stack.callback(faulthandler.enable, 2)
    stack.callback(faulthandler.disable)
    faulthandler.enable(descriptor, all_threads=False)
    if hasattr(faulthandler, 'register'):
        faulthandler.register(signal.SIGTERM, descriptor, all_threads=False, chain=True)
        stack.callback(faulthandler.unregister, signal.SIGTERM)


class LossWatch:
    """Reads a loss only where the loop waits for the device anyway: in its NaN filter, or else at the next log."""

    def __init__(self, tracker: StepTracker) -> None:
        self._tracker, self._count = tracker, 0
        self._unread: List[Tuple[Dict[str, Any], Any]] = []
        self.check = never_raises(self._check, 'a loss could not be checked')

    def training_step(self, method: Callable, *args: Any, **kwargs: Any) -> Any:
        loss = method(*args, **kwargs)
        self._unread.append((self._tracker.batch, loss))
        if self._tracker.trainer.args.logging_nan_inf_filter or len(self._unread) >= 4096:  # The latter: no logs.
            self.check()
        return loss

    def _check(self) -> None:
        unread, self._unread = self._unread, []
        for batch, loss in unread:
            value = float(loss)
            if not math.isfinite(value):
                self._count += 1
                self._tracker.records.write('nonfinite', step=batch['step'], micro=batch['micro'], loss=str(value))
                if self._count <= 3 or self._count % 100 == 0:
                    warn(f'the loss is {value} {_place("train", batch["step"], batch)} ({self._count} so far). '
                         'Look for rows whose labels were all truncated, and prefer bfloat16 to float16.')


def _why_no_gpu() -> str:
    if torch.version.cuda is None and torch.version.hip is None:
        return f'torch {torch.__version__} is a build without CUDA'
    if os.environ.get('CUDA_VISIBLE_DEVICES') in ('', '-1'):
        return 'CUDA_VISIBLE_DEVICES hides every GPU'
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return str(error).splitlines()[0]
    return 'the trainer chose no GPU although CUDA works'


def _install(trainer: Any, stack: ExitStack) -> None:
    tracker = trainer.step_tracker
    if tracker is None:
        return
    stack.push(never_raises(lambda *exc_info: _report_exception(tracker, *exc_info), 'the error was not recorded'))
    if trainer.args.device.type == 'cpu' and not trainer.args.use_cpu:
        reason = _why_no_gpu()
        tracker.records.write('cpu_fallback', reason=reason)
        warn(f'training on the CPU, which can look like a hang: {reason}. Pass --use_cpu true if that is meant.')
    if tracker.records.path:
        with suppress(OSError):  # The records share this disk, and warn of it.
            _keep_last_stacks(tracker.records.path, stack)
    losses = LossWatch(tracker)
    wrap_method(stack, trainer, 'training_step', losses.training_step)
    stack.callback(losses.check)
    add_callback(stack, trainer, on_log=losses.check, on_prediction_step=lambda: tracker.enter(tracker.stage))
    never_raises(StallWatch(tracker).start, 'stalls are not watched')(stack)


with_incident_reports = train_hook(_install)
