# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: prevention
"""Runs a right-padded causal batch without an attention mask. Needs torch and transformers alone.

A real token never attends to a later one, so padding on its right cannot reach it. Only the outputs at padded positions
change. The model still gets its 2-D mask, which auxiliary losses, pooling and linear attention need.
"""
import torch
from contextlib import contextmanager
from typing import Any, Collection, Dict, Iterator, Set

# Decoders that use the 4-D mask for attention alone and read nothing at padded positions. Each has the same loss
# and the same gradients with and without the mask.
EXACT_MODEL_TYPES = frozenset({
    'cohere', 'deepseek_v3', 'gemma', 'gemma2', 'gemma3_text', 'glm4', 'glm4_moe', 'gpt2', 'granite', 'lfm2', 'llama',
    'mistral', 'mixtral', 'olmo2', 'phi3', 'qwen2', 'qwen2_5_vl_text', 'qwen2_moe', 'qwen2_vl_text', 'qwen3',
    'qwen3_5_moe_text', 'qwen3_5_text', 'qwen3_moe', 'qwen3_next', 'qwen3_vl_text', 'smollm3', 'starcoder2'
})


def exact_model_types(model: torch.nn.Module) -> Set[str]:
    """The listed decoders in `model`, less those whose attention was replaced or made bidirectional."""
    causal: Set[str] = set()
    doubtful: Set[str] = set()
    for module in model.modules():
        model_type = getattr(getattr(module, 'config', None), 'model_type', None)
        if model_type in EXACT_MODEL_TYPES and 'is_causal' in vars(module):
            if module.is_causal is True and type(module).__module__.startswith('transformers.models.'):
                causal.add(model_type)
            else:
                doubtful.add(model_type)
    return causal - doubtful


def _is_plain_causal(request: Dict[str, Any], length: int) -> bool:
    from transformers.masking_utils import causal_mask_function
    if not request.get('allow_is_causal_skip'):  # transformers forbids it for packed rows, image blocks and the like.
        return False
    window = request.get('local_size')
    if window is not None:
        return length < window  # Such a window hides nothing.
    return request.get('mask_function') is causal_mask_function


def _uses_cache(request: Dict[str, Any], length: int) -> bool:
    queries = len(request['cache_position']) if 'cache_position' in request else request.get('q_length')
    covers_the_row = queries == request.get('kv_length') == length
    return not covers_the_row or bool(request.get('q_offset') or request.get('kv_offset'))


def _is_right_padded(padding: torch.Tensor) -> bool:
    real = padding.bool()
    starts_real, never_resumes = real[:, 0].all(), (real[:, :-1] >= real[:, 1:]).all()
    return bool(starts_real & never_resumes)  # One read from the device, not two.


def _needs_no_mask(request: Dict[str, Any], model_types: Collection[str]) -> bool:
    """`request` holds the arguments of `transformers.masking_utils.sdpa_mask`."""
    padding = request.get('attention_mask')
    if getattr(request.get('config'), 'model_type', None) not in model_types or padding is None or padding.dim() != 2:
        return False
    length = padding.shape[1]
    return _is_plain_causal(request, length) and not _uses_cache(request, length) and _is_right_padded(padding)


@contextmanager
def without_redundant_masks(model_types: Collection[str]) -> Iterator[None]:
    """Not for generation, which reads the last position whether it is padding or not."""
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as registry
    build_mask = registry['sdpa']

    def sdpa_mask(*args: Any, **request: Any) -> Any:
        if not torch.compiler.is_compiling() and _needs_no_mask(request, model_types):
            return None
        return build_mask(*args, **request)

    registry.register('sdpa', sdpa_mask)
    try:
        yield
    finally:
        registry.register('sdpa', build_mask)
