# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: prevention
"""Which training set-ups read nothing at padded positions, and so cannot tell whether those were masked.

Reading the code is not enough to know. Add a name only when every logged number equals that of a run with the mask.
Whatever is not named keeps its mask, and so does any code that is not a library's own.
"""
import torch
from functools import partial
from importlib import import_module
from typing import Any, Iterator, Optional, Set, Tuple

from ._events import Inputs
from ._trainers import PROVEN_TRAINERS, package_of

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
_LIBRARIES = {'accelerate', 'deepspeed', 'peft', 'swift', 'torch', 'transformers', 'trl'}
_LIBRARIES |= {'abc', 'builtins', 'contextlib', 'typing'}  # Their base classes and decorators, from Python itself.
# Parts of the names of the methods that see the model's outputs or make the optimizer.
_SENSITIVE = ('loss', 'forward', 'logps', 'smooth', '_acc', 'optimizer')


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


def why_unproven(trainer: Any, inputs: Inputs, also_sensitive: Tuple[str, ...] = ()) -> Optional[str]:
    """Names the first thing that stands in the way. Ask once training has begun, when all hooks are in place."""
    template, config = trainer.template, trainer.model.config
    if choice := _unlisted(choices(trainer, inputs)):
        return choice
    if trainer.compute_loss_func is not None:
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
    packages = (package for code in _code_in_use(trainer, _SENSITIVE + also_sensitive) for package in _packages(code))
    return next((f'code from {package}' for package in packages if package not in _LIBRARIES), None)


def _code_in_use(trainer: Any, sensitive: Tuple[str, ...]) -> Iterator[object]:
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
    yield from (ALL_ATTENTION_FUNCTIONS['sdpa'], ALL_MASK_ATTENTION_FUNCTIONS['sdpa'])
    optimizer_maker = import_module('swift.optimizers').optimizers_map[trainer.args.optimizer or 'default']
    for owner in (trainer, trainer.template, trainer.template.loss_scale, optimizer_maker):
        kind = owner if isinstance(owner, type) else type(owner)
        yield kind
        for scope in (owner, *kind.__mro__):
            yield from _methods_named(scope, sensitive)
    optimizer = getattr(trainer, '_optimizer_ori', None) or trainer.optimizer
    while optimizer is not None:  # accelerate and DeepSpeed wrap it.
        yield type(optimizer)
        optimizer = vars(optimizer).get('optimizer')
    yield from torch.nn.modules.module._global_forward_hooks.values()
    yield from torch.nn.modules.module._global_forward_pre_hooks.values()
    for model in filter(None, (trainer.model, getattr(trainer, 'ref_model', None))):
        for module in model.modules():
            yield from (type(module), module.forward, *hooks_of(module))
            if hasattr(module, 'lm_head') or hasattr(module, 'score'):
                yield getattr(module, 'loss_function', type(module))


def hooks_of(module: torch.nn.Module) -> Tuple[object, ...]:
    return (*module._forward_pre_hooks.values(), *module._forward_hooks.values(), *module._backward_pre_hooks.values(),
            *module._backward_hooks.values())


def _methods_named(scope: object, parts: Tuple[str, ...]) -> Iterator[object]:
    for name, value in vars(scope).items():
        if any(part in name for part in parts) and callable(getattr(value, '__func__', value)):
            yield value


def _packages(code: Any) -> Iterator[str]:
    """Of a class and its bases, since FSDP makes subclasses on the spot; or of a function and all that it wraps."""
    if isinstance(code, type):
        yield from map(package_of, code.__mro__)
        return
    if isinstance(code, partial):
        yield from _packages(code.func)
    else:
        yield package_of(getattr(code, '__func__', code))
    if hasattr(code, '__wrapped__'):
        yield from _packages(code.__wrapped__)
