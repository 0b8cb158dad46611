"""What work costs on an H100, and which attention kernel torch would choose there."""
from __future__ import annotations

import torch
from torch.backends import cuda
from torch.nn.attention import SDPBackend
from typing import Any

# The sources are in docs/performance.md.
HOST_SECONDS_AN_OPERATION, HOST_SECONDS_A_VIEW = 10e-6, 3e-6
LEAST_KERNEL_SECONDS, SECONDS_A_READ = 2e-6, 10e-6
BYTES_A_SECOND = 2.7e12
PRODUCT_FLOPS = 7.2e14
ATTENTION_FLOPS = {'cudnn': 6e14, 'flash': 3.15e14, 'efficient': 1.7e14}
PLAN_SECONDS = {'forward': 0.053, 'backward': 0.062}
# The patch's own Python, which no count of operations shows: for an attention call by its route, and for a micro-batch.
GUARD_SECONDS = {  # for a forward pass alone, and for one with its backward pass
    'passed on': (4e-6, 10e-6),
    'window': (1.5e-6, 1.5e-6),  # Their forward passes come one after the other, in the recompute too.
    'kept off cuDNN': (3e-6, 7e-6),
    'left to cuDNN': (23e-6, 170e-6),
}
PATCH_SECONDS_A_MICRO_BATCH = 5e-4

_aten = torch.ops.aten


def choose_kernel(query: torch.Tensor,
                  key: torch.Tensor,
                  value: torch.Tensor,
                  attn_mask: torch.Tensor | None = None,
                  *args: object,
                  **options: object) -> int:
    """cuDNN first, as from torch 2.11."""
    if cuda.cudnn_sdp_enabled() and query.shape[-1] <= 128:
        return SDPBackend.CUDNN_ATTENTION.value
    return (SDPBackend.FLASH_ATTENTION if attn_mask is None else SDPBackend.EFFICIENT_ATTENTION).value


def run_kernel(kernel: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None,
               is_causal: bool) -> Any:
    """By the operations that torch uses on CUDA, so that backward and the saved tensors are the real ones."""
    if kernel == SDPBackend.FLASH_ATTENTION.value:
        return _aten._scaled_dot_product_flash_attention(query, key, value, 0., is_causal)[0]
    if mask is not None:
        mask = torch.where(mask, 0., torch.full([], -torch.inf, dtype=query.dtype, device=query.device))
    if kernel == SDPBackend.CUDNN_ATTENTION.value:
        return _aten._scaled_dot_product_cudnn_attention(query, key, value, mask, True, 0., is_causal)[0]
    mask = None if mask is None else mask.expand(*query.shape[:3], -1)
    return _aten._scaled_dot_product_efficient_attention(query, key, value, mask, True, 0., is_causal)[0]
