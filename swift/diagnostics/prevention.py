# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: prevention
"""What SWIFT_SDPA_GUARD=auto adds to recovery: few cuDNN plans, and no mask where none is needed."""
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any, Callable

from .causal_mask import exact_model_types, without_redundant_masks
from .hooks import add_callback, train_hook, wrap_method
from .messages import logger
from .plan_budget import PlanBudget


def _loss_ignores_padding(trainer: Any) -> bool:
    template = trainer.template
    if template.sequence_parallel_size > 1 or template.is_encoder_decoder or trainer.compute_loss_func is not None:
        return False
    if template.task_type == 'seq_cls':  # The head finds the last real token by this id.
        pad_token_id = getattr(trainer.model.config, 'pad_token_id', None)
        return pad_token_id == template.tokenizer.pad_token_id and not trainer.model_meta.is_multimodal
    return template.task_type == 'causal_lm'


def _install(trainer: Any, stack: ExitStack) -> None:
    if trainer.sdpa_guard is None or trainer.sdpa_guard_mode != 'auto':
        return
    if trainer.args.torch_compile:
        logger.warning('Compiled attention keeps the kernel it was traced with, out of reach of the guard. '
                       'If batch shapes vary, set SWIFT_SDPA_GUARD=no_cudnn.')
        return
    budget = PlanBudget(lambda: trainer.model.training)
    add_callback(
        stack, trainer, on_substep_end=budget.end_batch, on_step_end=budget.end_batch, on_train_end=budget.announce)
    trainer.sdpa_guard.allows_cudnn = budget.allows

    model_types = exact_model_types(trainer.model)

    def compute_loss(method: Callable, *args: Any, **kwargs: Any) -> Any:
        with without_redundant_masks(model_types):
            return method(*args, **kwargs)

    if model_types and _loss_ignores_padding(trainer) and find_spec('transformers.masking_utils'):
        wrap_method(stack, trainer, 'compute_loss', compute_loss)


with_sdpa_prevention = train_hook(_install)
