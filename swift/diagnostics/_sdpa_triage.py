# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Tells the attention calls that need the guard from those that torch can have as they are. Needs torch alone.

A vision tower makes thousands of calls for one image. So `at_a_glance` is written to take few microseconds, and leaves
all that is unusual to the guard.
"""
import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_any_autocast_enabled
from torch.backends.cuda import cudnn_sdp_enabled, math_sdp_enabled
from torch.nn.attention import SDPBackend
from torch.overrides import has_torch_function_variadic
from types import BuiltinFunctionType
from typing import Any, Callable, Optional, Tuple

from .sdpa_call import _LONGEST_MASKED_ROW, SdpaCall

PASS_ON, EXAMINE = 'pass on', 'examine'
# Small, with all tokens in sight of each other. cuDNN would save it less time than guarding it takes.
WINDOW = 'window'  # feature: prevention
_LARGEST_WINDOW = 1 << 20  # numbers in its query, or in its key  # feature: prevention
_CUDNN, _MATH = int(SDPBackend.CUDNN_ATTENTION), int(SDPBackend.MATH)
_HALF = (torch.bfloat16, torch.float16)


class Triage:

    def __init__(self) -> None:
        self.finds_windows = False  # feature: prevention
        self._is_replaced = False
        self._last_cast: Tuple[object, Optional[int]] = None, None

    def look_at(self, sdpa: Callable) -> None:
        """torch cannot speak for a function or a CPU kernel that stands in place of its own, so those are guarded."""
        cpu = torch._C.DispatchKey.AutogradCPU
        has_own_kernel = torch._C._dispatch_has_kernel_for_dispatch_key('aten::scaled_dot_product_attention', cpu)
        self._is_replaced = has_own_kernel or type(sdpa) is not BuiltinFunctionType
        self._last_cast = None, None

    def at_a_glance(self,
                    query: Any,
                    key: Any,
                    value: Any,
                    attn_mask: Any = None,
                    dropout_p: float = 0.,
                    is_causal: bool = False,
                    scale: Optional[float] = None,
                    enable_gqa: bool = False,
                    **unknown: Any) -> str:
        is_plain = type(query) is type(key) is type(value) is Tensor and not query.is_nested
        if not is_plain or has_torch_function_variadic(query, attn_mask) or _are_functorch_transforms_active():
            return EXAMINE
        if not (math_sdp_enabled() or cudnn_sdp_enabled()):  # The guard may have turned off the only kernel.
            return EXAMINE
        if attn_mask is not None:
            if type(attn_mask) is not Tensor or max(query.shape[-2], key.shape[-2]) > _LONGEST_MASKED_ROW:
                return EXAMINE
        if self.finds_windows and attn_mask is None and not (is_causal or enable_gqa):  # feature: prevention
            if query.numel() <= _LARGEST_WINDOW and key.numel() <= _LARGEST_WINDOW and math_sdp_enabled():
                return WINDOW
        if _is_any_autocast_enabled() and not (query.dtype is key.dtype is value.dtype and query.dtype in _HALF):
            kernel = self._kernel_after_casts(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa)
        else:
            kernel = self._kernel(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa)
        # Grouped queries that only math would take are repeated for a better kernel.
        return EXAMINE if kernel == _CUDNN or (enable_gqa and kernel == _MATH) else PASS_ON

    def would_use_cudnn(self, call: SdpaCall) -> bool:
        query, key, value, mask, options = call
        dropout_p, is_causal, enable_gqa = options['dropout_p'], options['is_causal'], options.get('enable_gqa', False)
        return self._kernel(query, key, value, mask, dropout_p, is_causal, enable_gqa) == _CUDNN

    def _kernel_after_casts(self, query: Tensor, key: Tensor, value: Tensor, mask: Optional[Tensor],
                            *options: Any) -> Optional[int]:
        """Casting takes long, and each layer asks what the one before it asked."""
        switches = cudnn_sdp_enabled(), torch.is_grad_enabled()
        question = query.shape, key.shape, value.shape, mask is None, options, switches
        asked, answer = self._last_cast
        if question != asked:
            answer = self._kernel(*SdpaCall(query, key, value, mask, {})._after_autocast()._tensors, *options)
            self._last_cast = question, answer
        return answer

    def _kernel(self, query: Tensor, key: Tensor, value: Tensor, mask: Optional[Tensor], dropout_p: float,
                is_causal: bool, enable_gqa: bool) -> Optional[int]:
        if query.is_cpu:
            if self._is_replaced and cudnn_sdp_enabled():
                return _CUDNN
        elif not (query.is_cuda or query.is_meta):
            return None  # Such a device has no cuDNN, and may not know the question.
        return torch._fused_sdp_choice(query, key, value, mask, dropout_p, is_causal, enable_gqa=enable_gqa)
