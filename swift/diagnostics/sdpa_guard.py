# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Redoes an attention call on another kernel when cuDNN fails in it. Needs torch alone."""
import torch
import torch.nn.functional as F
from torch.backends import cuda
from typing import Any, Callable, Dict, List

from .device import device_memory, revive
from .sdpa_autograd import RedoableSdpa, in_backward
from .sdpa_call import SdpaCall, is_cudnn_error


class SdpaGuard:
    """A context manager. It retries the call, never the step, so no collective and no gradient is repeated."""

    def __init__(self, use_cudnn: bool = True) -> None:
        self.off_cudnn = self._settled = not use_cudnn
        self.allows_cudnn: Callable[[SdpaCall], bool] = lambda call: True
        self.on_fallback: List[Callable[[Dict[str, Any]], None]] = []

    def __enter__(self) -> 'SdpaGuard':

        def scaled_dot_product_attention(query: Any,
                                         key: Any,
                                         value: Any,
                                         attn_mask: Any = None,
                                         dropout_p: float = 0.,
                                         is_causal: bool = False,
                                         **options: Any) -> Any:
            options.update(dropout_p=dropout_p, is_causal=is_causal)
            if torch.compiler.is_compiling() or not self._active or not _is_ordinary(query, attn_mask):
                return self.sdpa(query, key, value, attn_mask, **options)
            return self._attend(SdpaCall(query, key, value, attn_mask, options).portable())

        self.sdpa, self._wrapper = F.scaled_dot_product_attention, scaled_dot_product_attention
        self._active, self._cudnn_was_enabled = True, cuda.cudnn_sdp_enabled()
        setattr(F, 'scaled_dot_product_attention', self._wrapper)
        self.end_batch()
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._active = False  # Whoever wrapped the wrapper in the meantime keeps calling it.
        if F.scaled_dot_product_attention is self._wrapper:
            F.scaled_dot_product_attention = self.sdpa
        if self.off_cudnn:
            cuda.enable_cudnn_sdp(self._cudnn_was_enabled)

    def end_batch(self) -> None:
        """Call when no backward is pending: only then may calls change route. See Note [One node for every kernel]."""
        if self.off_cudnn:
            self._settled = True
            cuda.enable_cudnn_sdp(False)

    def _attend(self, call: SdpaCall) -> torch.Tensor:
        # No other kernel could redo cuDNN's dropout mask in backward, so dropout never goes there.
        if self._settled or call.options['dropout_p'] or not self.allows_cudnn(call):
            return call.without_cudnn(lambda: self.sdpa(*call[:4], **call.options))
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in call[:4]):
            return RedoableSdpa.apply(self, call.options, *call[:4])
        return self.run(call, 'recompute' if in_backward() else 'forward', lambda: self.sdpa(*call[:4], **call.options))

    def run(self, call: SdpaCall, stage: str, work: Callable[[], Any]) -> Any:
        """Runs `work`, and once more on another kernel if cuDNN fails in it."""
        if self.off_cudnn:
            return call.without_cudnn(work)
        try:
            return work()
        except RuntimeError as error:
            if not is_cudnn_error(error):
                raise
            self.off_cudnn, memory = True, device_memory(call.query.device)
            try:
                if not revive(call.query.device):
                    raise RuntimeError('the CUDA context is dead, so only a restart can help')
                kernel, result = call.on_next_kernel(work)
            except RuntimeError as reason:
                raise RuntimeError(f'cuDNN attention failed and {reason}. The first error: {error}') from error
            event: Dict[str, Any] = {'stage': stage, 'kernel': kernel, 'error': str(error), 'memory': memory}
        event.update(shape=list(call.query.shape), mask=None if call.mask is None else list(call.mask.shape))
        for listener in self.on_fallback:
            listener(event)
        return result


def _is_ordinary(query: Any, mask: Any) -> bool:
    """Tensor subclasses, nested tensors and functorch transforms have their own ways through autograd."""
    plain = type(query) is torch.Tensor and not query.is_nested and (mask is None or type(mask) is torch.Tensor)
    return plain and not torch._C._are_functorch_transforms_active()
