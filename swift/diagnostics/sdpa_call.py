# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""One call of `scaled_dot_product_attention`, and the ways to run it without cuDNN."""
import re
import torch
import warnings
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel
from typing import Any, Callable, Dict, NamedTuple, Optional, Tuple, TypeVar

from ._schema import CUDNN_ATTENTION_ERRORS, CUDNN_ERROR
from ._signals import let_signals_through

_Result = TypeVar('_Result')
_CUDNN_ERROR = re.compile('|'.join([*CUDNN_ATTENTION_ERRORS, CUDNN_ERROR]), re.I)
_KERNEL_REFUSED = re.compile('No available kernel|No viable backend')
_LONGEST_MASKED_ROW = 65536  # Beyond it, the memory-efficient kernel is silently wrong (pytorch issue 187227).


def is_cudnn_error(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and _CUDNN_ERROR.search(str(error)) is not None


class SdpaCall(NamedTuple):
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    mask: Optional[torch.Tensor]
    options: Dict[str, Any]

    @property
    def _tensors(self) -> Tuple[Any, ...]:
        return self.query, self.key, self.value, self.mask

    @property
    def too_long_for_efficient(self) -> bool:
        return self.mask is not None and max(self.query.shape[-2], self.key.shape[-2]) > _LONGEST_MASKED_ROW

    def _after_autocast(self) -> 'SdpaCall':
        device = self.query.device.type
        if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
            return self
        cast, dtype = (torch.float32, torch.float16, torch.bfloat16), torch.get_autocast_dtype(device)
        tensors = [t.to(dtype) if t is not None and t.dtype in cast else t for t in self._tensors]
        return SdpaCall._make((*tensors, self.options))

    def portable(self) -> 'SdpaCall':
        """The same call, in a form that any kernel can redo later, outside autocast."""
        call = self._after_autocast()
        if call.options.get('enable_gqa') and not call.flash_takes_groups():
            # The memory-efficient kernel refuses grouped queries before torch 2.14, which would leave only math.
            key, value = (t.repeat_interleave(call.query.shape[-3] // t.shape[-3], -3) for t in (call.key, call.value))
            call = call._replace(key=key, value=value, options={**call.options, 'enable_gqa': False})
        return call

    def flash_takes_groups(self) -> bool:
        if not self.query.is_cuda:
            return True
        enable_gqa = True
        arguments: Any = [*self._tensors, self.options['dropout_p'], self.options['is_causal'], enable_gqa]
        return cuda.can_use_flash_attention(cuda.SDPAParams(*arguments))

    def other_kernels(self) -> Dict[str, SDPBackend]:
        efficient = {} if self.too_long_for_efficient else {'memory-efficient': SDPBackend.EFFICIENT_ATTENTION}
        return {'flash': SDPBackend.FLASH_ATTENTION, **efficient, 'math': SDPBackend.MATH}

    def _with_cudnn(self, work: Callable[[], _Result]) -> _Result:
        """As the user's switches have it, but never on a kernel that is known to be wrong."""
        if not self.too_long_for_efficient:
            return work()
        cudnn = [SDPBackend.CUDNN_ATTENTION] if cuda.cudnn_sdp_enabled() else []
        with sdpa_kernel([*cudnn, *self.other_kernels().values()]):
            return work()

    def without_cudnn(self, work: Callable[[], _Result]) -> _Result:
        """Checked at each call, because a model's own `sdpa_kernel` block can turn cuDNN back on."""
        if self.too_long_for_efficient or not cuda.math_sdp_enabled():
            with sdpa_kernel(list(self.other_kernels().values())):
                return work()
        was_enabled = cuda.cudnn_sdp_enabled()
        cuda.enable_cudnn_sdp(False)
        try:
            return work()
        finally:
            cuda.enable_cudnn_sdp(was_enabled)

    def on_next_kernel(self, work: Callable[[], _Result]) -> Tuple[str, _Result]:
        """Runs `work` on the first other kernel that accepts it, and names that kernel."""
        for name, kernel in self.other_kernels().items():
            try:
                with sdpa_kernel(kernel), warnings.catch_warnings():
                    warnings.simplefilter('ignore')  # torch lists its reasons for each refusal.
                    return name, work()
            except RuntimeError as error:
                let_signals_through(error)
                if not _KERNEL_REFUSED.search(str(error)):
                    raise RuntimeError(f'the {name} kernel could not take over: {error}') from error
        raise RuntimeError('no other kernel accepts the call')
