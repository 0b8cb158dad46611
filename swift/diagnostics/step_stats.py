# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: statistics
"""Logs the `step_*` keys and writes each rank's records, unless SWIFT_STEP_STATS=0."""
import os
import psutil
import socket
import torch
from contextlib import ExitStack
from functools import partial
from typing import Any, Dict

from .batches import vocabulary_hash
from .hooks import add_callback, train_hook, wrap_method
from .messages import never_raises, read_choice, warn
from .records import FORMAT, RecordWriter
from .step_metric import StepMetric, all_ranks_answered, answer_roll_call
from .step_tracker import StepTracker

_PAUSES = {'evaluate': 'eval', '_evalscope_eval': 'eval', '_save_checkpoint': 'save'}


def _replicas(trainer: Any) -> int:
    deepspeed = trainer.args.deepspeed if isinstance(trainer.args.deepspeed, dict) else {}
    return trainer.template.sequence_parallel_size * (deepspeed.get('tensor_parallel', {}).get('autotp_size') or 1)


def _describe_run(trainer: Any) -> Dict[str, Any]:
    return {
        'format': FORMAT,
        'rank': trainer.args.process_index,
        'world_size': trainer.args.world_size,
        'host': socket.gethostname(),
        'pid': os.getpid(),
        'process_start': psutil.Process().create_time(),
        'cwd': os.getcwd(),
        'torch': torch.__version__,
        'device': trainer.args.device.type,
        'guard': trainer.sdpa_guard_mode,
        'template_mode': trainer.template.mode,
        'vocabulary': never_raises(vocabulary_hash, 'the tokenizer has no fingerprint')(trainer.template.tokenizer),
    }


def _log_step_keys(trainer: Any, tracker: StepTracker, stack: ExitStack) -> None:
    metric, metrics = StepMetric(_replicas(trainer)), trainer.custom_metrics['train']

    def register_once(step: Dict[str, Any]) -> None:
        tracker.on_step = [listener for listener in tracker.on_step if listener is not register_once]
        if all_ranks_answered():
            metrics['step'] = metric
        else:
            warn('the step_* keys are not logged: another rank lacks the diagnostics or has SWIFT_STEP_STATS=0')

    tracker.on_step += [metric.update, register_once]
    stack.callback(metrics.pop, 'step', None)
    answer_roll_call()


def _install(trainer: Any, stack: ExitStack) -> None:
    trainer.step_tracker = None
    enabled = read_choice('SWIFT_STEP_STATS', ['1', 'true', '0', 'false']) in ('1', 'true')
    records = RecordWriter()
    stack.callback(records.close)
    tracker = StepTracker(trainer, records, reads_batches=enabled)
    for name in ('get_batch_samples', 'training_step', 'compute_loss'):
        wrap_method(stack, trainer, name, getattr(tracker, name))
    for name, phase in _PAUSES.items():
        wrap_method(stack, trainer, name, partial(tracker.pause, phase))
    add_callback(
        stack,
        trainer,
        on_train_begin=tracker.begin_training,
        on_pre_optimizer_step=tracker.end_backward,
        on_step_end=never_raises(tracker.end_step, 'a step was not recorded'),
        on_train_end=lambda: records.write('end', step=trainer.state.global_step))
    if trainer.sdpa_guard is not None:
        trainer.sdpa_guard.on_fallback.append(tracker.note_fallback)
    if enabled:
        records.open(trainer.args.output_dir, trainer.args.process_index)
        records.write('start', **_describe_run(trainer))
        _log_step_keys(trainer, tracker, stack)
    trainer.step_tracker = tracker


with_step_stats = train_hook(_install)
