"""Small attention calls: what the guard adds to each, and whether torch names the kernel that it then runs."""
from __future__ import annotations

import statistics
import time
import torch
import torch.nn.functional as F
from collections.abc import Callable
from torch.nn.attention import SDPBackend
from typing import Any, NamedTuple

from .bench import CUDNN, Bench, guarded, kernel_of, watching_kernels
from .result import Result

_KERNELS = {
    SDPBackend.CUDNN_ATTENTION.value: CUDNN,
    SDPBackend.FLASH_ATTENTION.value: 'flash',
    SDPBackend.EFFICIENT_ATTENTION.value: 'memory-efficient',
    SDPBackend.MATH.value: 'math',
}


class _Call(NamedTuple):
    shape: tuple[int, int, int, int] = (1, 8, 128, 128)
    dtype: torch.dtype = torch.bfloat16
    value_dtype: torch.dtype | None = None
    groups: int = 1
    is_causal: bool = True
    has_mask: bool = False
    dropout: float = 0.

    def arguments(self, device: str) -> tuple[list[torch.Tensor], dict[str, Any]]:
        rows, heads, length, head_dim = self.shape
        key_shape = (rows, heads // self.groups, length, head_dim)
        kinds = [(self.shape, self.dtype), (key_shape, self.dtype), (key_shape, self.value_dtype or self.dtype)]
        tensors = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape, dtype in kinds]
        mask = torch.ones(rows, 1, length, length, device=device, dtype=torch.bool).tril() if self.has_mask else None
        options = dict(attn_mask=mask, dropout_p=self.dropout, is_causal=self.is_causal, enable_gqa=self.groups > 1)
        return tensors, options


_CALLS = {
    'causal': _Call(),
    'mask': _Call(is_causal=False, has_mask=True),
    'grouped queries': _Call(groups=4),
    'grouped queries and mask': _Call(groups=4, is_causal=False, has_mask=True),
    'window': _Call((1, 16, 64, 80), is_causal=False),  # of a vision tower
    'dropout': _Call(dropout=0.1),
    'float16': _Call(dtype=torch.float16),
    'float32': _Call(dtype=torch.float32),
    'float32 but for the value': _Call(dtype=torch.float32, value_dtype=torch.bfloat16),  # after a rotary embedding
}


def _host_microseconds(bench: Bench, work: Callable[[], object]) -> float:
    """Few enough calls that the card's queue takes them all, so the host never waits."""
    count = bench.sized(50, 2)
    work()
    bench.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        work()
    return 1e6 * (time.perf_counter() - start) / count


def overhead(bench: Bench, case: str) -> Result:
    tensors, options = _CALLS[case].arguments(bench.device)
    grad_output = torch.randn_like(tensors[0])

    def attend() -> torch.Tensor:
        query, key, value = tensors
        return F.scaled_dot_product_attention(query, key, value, **options)

    def timed(mode: str, work: Callable[[], object], with_gradients: bool) -> float:
        with guarded(mode), torch.set_grad_enabled(with_gradients):
            return _host_microseconds(bench, work)

    figures = {}
    for mode in ('stock', 'auto'):
        with watching_kernels() as calls, guarded(mode):
            attend()
        figures[f'kernel of {mode}'] = calls[-1][0]
    passes = [
        ('without gradients', attend, False),
        ('with gradients', attend, True),
        ('with backward', lambda: torch.autograd.grad(attend(), tensors, grad_output), True),
    ]
    for name, work, with_gradients in passes:
        rounds = [[timed(mode, work, with_gradients) for mode in ('stock', 'auto')] for _ in range(bench.sized(100, 2))]
        extra = statistics.median(auto - stock for stock, auto in rounds)
        figures[f'microseconds {name}'] = f'{extra:+.1f} on {statistics.median(stock for stock, _ in rounds):.1f}'
    return Result(figures)


def kernel_choice(bench: Bench, case: str, autocast: bool = False) -> Result:
    """It asks before the process has made any call, since the first one on CUDA sets the order of the kernels."""
    if bench.simulated:  # torch cannot know of it.
        torch.backends.cuda.enable_cudnn_sdp(False)
    (query, key, value), options = _CALLS[case].arguments(bench.device)

    def named(*tensors: Any) -> str:
        choice = torch._fused_sdp_choice(*tensors, **options)
        return _KERNELS.get(choice, str(choice))

    with torch.autocast(bench.device, torch.bfloat16, enabled=autocast):
        # The guard makes autocast's casts before it asks.
        figures = {'named': named(*(each.bfloat16() if autocast else each for each in (query, key, value)))}
        if autocast:
            figures['named without the casts'] = named(query, key, value)
        figures['ran'] = kernel_of(F.scaled_dot_product_attention(query, key, value, **options))
    return Result({**figures, 'agree': 'yes' if figures['named'] == figures['ran'] else 'NO'})
