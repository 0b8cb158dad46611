# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Runs training under the attention guard that SWIFT_SDPA_GUARD asks for."""
from contextlib import ExitStack
from functools import partial
from typing import Any, Dict

from .hooks import add_callback, train_hook
from .messages import logger, never_raises, read_choice, warn


def _report(trainer: Any, event: Dict[str, Any]) -> None:
    done = trainer.state.global_step
    when = f'step {done + 1}' if trainer.model.training else f'step {done} (evaluation)'
    memory = ', '.join(f'{name} {size} MiB' for name, size in event['memory'].items()).replace('side', 'side torch')
    warn(f'recovered from a cuDNN attention failure in {event["stage"]} at {when}: query shape {event["shape"]}, '
         f'mask {event["mask"] or "none"}, device memory: {memory or "not available"}. This rank now uses the '
         f'{event["kernel"]} kernel and stays off cuDNN; no batch was skipped. Next time, set '
         f'SWIFT_SDPA_GUARD=no_cudnn or pass --attn_impl flash_attn. cuDNN said: {event["error"].splitlines()[0]}')


def _install(trainer: Any, stack: ExitStack) -> None:
    trainer.sdpa_guard = None
    mode = trainer.sdpa_guard_mode = read_choice('SWIFT_SDPA_GUARD', ['auto', 'recover', 'no_cudnn', 'off'])
    logger.info(f'The diagnostics patch is active (SWIFT_SDPA_GUARD={mode}).')
    if mode != 'off':
        from .sdpa_guard import SdpaGuard  # Late, so that a torch too old for it costs only a warning.
        guard = SdpaGuard(use_cudnn=mode != 'no_cudnn')
        guard.on_fallback.append(never_raises(partial(_report, trainer), 'cuDNN attention failed and was redone'))
        add_callback(stack, trainer, on_substep_end=guard.end_batch, on_step_end=guard.end_batch)
        trainer.sdpa_guard = stack.enter_context(guard)


with_sdpa_fallback = train_hook(_install)
