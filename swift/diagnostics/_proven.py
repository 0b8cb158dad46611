# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: prevention
"""Which training set-ups read nothing at padded positions, and so cannot tell whether those were masked.

Reading the code is not enough to know. Add a name only when every logged number equals that of a run with the mask.
Whatever is not named keeps its mask.
"""
from typing import Any, Optional, Set, Tuple

from ._events import Inputs
from ._trainers import PROVEN_TRAINERS

PROVEN = {
    'trainer': PROVEN_TRAINERS,
    'loss': {'default', 'sigmoid', 'kto', 'loss_scale', 'dft', 'channel', 'label_smoothing', 'rpo'},
    'optimizer': {'default', 'lorap', 'multimodal'},
    'optim': {'adamw_torch', 'adamw_torch_fused', 'adafactor'},
    'tuner': {'full', 'lora'},
}
# Arguments that change the loss when they are set, with their names above.
_LOSS_OPTIONS = {
    'enable_dft_loss': 'dft',
    'enable_channel_loss': 'channel',
    'label_smoothing_factor': 'label_smoothing',
    'rpo_alpha': 'rpo',
    'ld_alpha': 'ld',
    'use_weighting': 'wpo',
    'center_rewards_coefficient': 'centered_rewards',
    'use_liger_kernel': 'liger',
}


def _chosen_by(args: Any) -> Set[Tuple[str, str]]:
    loss_type = getattr(args, 'loss_type', None) or 'default'
    losses = [*loss_type] if isinstance(loss_type, list) else [loss_type]
    losses += [name for option, name in _LOSS_OPTIONS.items() if getattr(args, option, None)]
    return {
        *(('loss', name) for name in losses),
        ('optimizer', args.optimizer or 'default'),
        ('optim', getattr(args.optim, 'value', args.optim)),
        ('tuner', args.tuner_type),
    }


def choices(trainer: Any, inputs: Inputs) -> Set[Tuple[str, str]]:
    """What this run uses, in the terms of `PROVEN`."""
    by_data = [('loss', 'loss_scale')] if 'loss_scale' in inputs else []
    return {('trainer', type(trainer).__name__), *_chosen_by(trainer.args), *by_data}


def _unlisted(chosen: Set[Tuple[str, str]]) -> Optional[str]:
    return next((f'the {kind} {name}' for kind, name in sorted(chosen) if name not in PROVEN[kind]), None)


def unlisted_choice(args: Any) -> Optional[str]:  # feature: padding_free
    return _unlisted(_chosen_by(args))


def why_unlisted(trainer: Any, inputs: Inputs) -> Optional[str]:
    """Names the first setting that stands in the way."""
    template, config = trainer.template, trainer.model.config
    if choice := _unlisted(choices(trainer, inputs)):
        return choice
    if trainer.compute_loss_func is not None or inputs.get('compute_loss_func') is not None:
        return 'a custom loss'
    if template.task_type not in ('causal_lm', 'seq_cls') or template.is_encoder_decoder:
        return f'this {template.task_type} task'
    if template.sequence_parallel_size > 1:
        return 'sequence parallelism'
    if getattr(config, 'quantization_config', None):  # Some methods scale by a maximum over all positions.
        return 'quantization'
    if template.task_type == 'seq_cls':  # The head finds the last real token by the id of the padding.
        if getattr(config, 'pad_token_id', None) != template.tokenizer.pad_token_id or trainer.model_meta.is_multimodal:
            return 'this classification head'
    return None
