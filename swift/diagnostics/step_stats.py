# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: statistics
"""Logs the `step_*` keys and writes each rank's records, unless SWIFT_STEP_STATS=0."""
import os
import psutil
import re
import socket
import torch
from contextlib import ExitStack
from typing import Any, Callable, Dict, List

from ._events import Listener
from ._run import Run
from ._schema import RECORD_FORMAT, Kind, LogKey, Start
from ._tracker import Tracker
from ._wiring import wrap
from .batches import vocabulary_hash
from .hooks import _alone
from .messages import never_raises, warn
from .records import RecordWriter
from .step_metric import StepMetric, all_ranks_answered, answer_roll_call
from .step_tracker import StepTracker

# MLflow rejects a whole log line for one parenthesis. This is the name that later transformers give the key there.
_MLFLOW_TIME = re.sub('[()]', '_', LogKey.TIME)


def _replicas(trainer: Any) -> int:
    deepspeed = trainer.args.deepspeed if isinstance(trainer.args.deepspeed, dict) else {}
    return trainer.template.sequence_parallel_size * (deepspeed.get('tensor_parallel', {}).get('autotp_size') or 1)


def _describe(run: Run) -> Start:
    args, template = run.trainer.args, run.trainer.template
    return {
        'format': RECORD_FORMAT,
        'rank': args.process_index,
        'world_size': args.world_size,
        'host': socket.gethostname(),
        'pid': os.getpid(),
        'process_start': psutil.Process().create_time(),
        'cwd': os.getcwd(),
        'torch': torch.__version__,
        'device': args.device.type,
        'guard': run.settings.guard,
        'template_mode': template.mode,
        'vocabulary': never_raises(vocabulary_hash, 'the tokenizer has no fingerprint')(template.tokenizer),
        'padding_free': 'auto' if run.settings.padding_free else '0',  # feature: padding_free
    }


def _log_to_mlflow(on_log: Callable[..., Any], *args: Any, logs: Dict[str, Any], **kwargs: Any) -> Any:
    renamed = {_MLFLOW_TIME if key == LogKey.TIME else key: value for key, value in logs.items()}
    return on_log(*args, logs=renamed, **kwargs)


class _LogKeys(Listener):
    """Hands the metric to ms-swift after the first step, when it is known whether every rank has one."""

    def __init__(self, run: Run, tracker: Tracker, stack: ExitStack) -> None:
        from transformers.integrations import MLflowCallback
        self._metric, self._metrics = StepMetric(_replicas(run.trainer)), run.trainer.custom_metrics['train']
        self._has_asked = False
        tracker.on_step.append(self._metric.update)
        stack.callback(self._withdraw)
        for callback in run.trainer.callback_handler.callbacks:
            if isinstance(callback, MLflowCallback):
                wrap(stack, callback, 'on_log', _log_to_mlflow)
        answer_roll_call()

    def on_step_end(self) -> None:
        if self._has_asked:
            return
        self._has_asked = True
        if all_ranks_answered():
            self._metrics[LogKey.METRIC] = self._metric
        else:
            warn('the step_* keys are not logged: another rank lacks the diagnostics or has SWIFT_STEP_STATS=0')

    def _withdraw(self) -> None:
        self._metrics.pop(LogKey.METRIC, None)


def _install(run: Run, stack: ExitStack) -> List[Listener]:
    run.tracker = None  # feature: compatibility
    if not run.settings.watches:
        return []
    args, records = run.trainer.args, RecordWriter()
    stack.callback(records.close)
    tracker_class = Tracker
    tracker_class = StepTracker  # feature: compatibility
    tracker = tracker_class(run.trainer, records, reads_batches=run.settings.step_stats)
    listeners: List[Listener] = [tracker]
    if run.settings.step_stats:
        records.open(args.output_dir, args.process_index)
        records.write(Kind.START, **_describe(run))
        listeners.append(_LogKeys(run, tracker, stack))
    run.tracker = tracker
    return listeners


with_step_stats = _alone(_install)  # feature: compatibility
