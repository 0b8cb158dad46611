"""Single attention calls: what a new shape costs, how cuDNN fails, and whether the guard's results are right."""
from __future__ import annotations

import statistics
import torch
import torch.nn.functional as F
from collections.abc import Sequence
from contextlib import ExitStack
from torch.nn.attention import SDPBackend, sdpa_kernel
from typing import Any

from swift_patch.diagnostics._schema import UNPROVEN_IN_TRAINING
from swift_patch.diagnostics.sdpa_guard import SdpaGuard
from .bench import Bench, guarded, kernel_of, watching_kernels
from .result import Result, quoted

_LONG_ROW, _LEFT_PADDING = 8300, 1000


def _inputs(bench: Bench, length: int) -> tuple[list[torch.Tensor], torch.Tensor]:
    size = (2, bench.heads, length, bench.head_dim)
    tensors = [torch.randn(size, device=bench.device, dtype=bench.dtype, requires_grad=True) for _ in range(3)]
    mask = torch.ones(2, 1, length, length, device=bench.device, dtype=torch.bool).tril()
    mask[1, :, :, length // 2:] = False
    return tensors, mask


def _new_lengths(bench: Bench) -> list[int]:
    shortest = bench.tokens(500)
    return [length for length in range(shortest, shortest + 128) if length % 128 != 64][:bench.sized(24, 4)]


def _attend(tensors: Sequence[torch.Tensor], mask: torch.Tensor | None) -> torch.Tensor:
    query, key, value = tensors
    has_groups = key.shape[1] != query.shape[1]
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, enable_gqa=has_groups)


def _gradients(output: torch.Tensor, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return torch.autograd.grad(output, tensors, output.detach())


def _error(found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> str:
    """The largest relative one. It is `nan` if a number on either side is."""
    errors = [(own.float() - other.float()).norm() / other.float().norm() for own, other in zip(found, expected)]
    return f'{torch.stack(errors).max().item():.1e}'


def _error_against_math(tensors: Sequence[torch.Tensor], mask: torch.Tensor, grads: Sequence[torch.Tensor]) -> str:
    exact = [tensor.detach().float().requires_grad_() for tensor in tensors]
    with sdpa_kernel(SDPBackend.MATH):
        return _error(grads, _gradients(_attend(exact, mask), exact))


def shape_cost(bench: Bench, case: str) -> Result:
    times: list[list[float]] = []
    for length in _new_lengths(bench):
        tensors, mask = _inputs(bench, length)
        times.append([])
        for _ in ('new', 'again'):
            forward, output = bench.seconds(lambda: _attend(tensors, mask if case == 'mask' else None))
            times[-1] += [forward, bench.seconds(lambda: _gradients(output, tensors))[0]]
        if len(times) == 1:  # The first shape also loads the libraries.
            before = bench.outside_mib()
    medians = [1e3 * statistics.median(column) for column in zip(*times[1:])]
    return Result({
        'kernel': kernel_of(output),
        'ms for a new shape': '{:.1f} forward, {:.1f} backward'.format(*medians[:2]),
        'for a seen one': '{:.1f} forward, {:.1f} backward'.format(*medians[2:]),
        'MiB outside torch a shape': f'{(bench.outside_mib() - before) / (len(times) - 1):.2f}',
    })


def failure(bench: Bench, case: str, stage: str) -> Result:
    events: list[Any] = []
    warm_up, *calls = (_inputs(bench, length) for length in _new_lengths(bench))
    with ExitStack() as stack:
        if case == 'recover':
            stack.enter_context(SdpaGuard()).on_fallback.append(events.append)
        _gradients(_attend(*warm_up), warm_up[0])
        outputs = [_attend(*call) if stage == 'backward' else None for call in calls]
        with bench.full_card():
            for count, ((tensors, mask), output) in enumerate(zip(calls, outputs), 1):
                try:
                    if output is None:
                        output = _attend(tensors, mask)
                    if stage == 'backward' or events:
                        grads = _gradients(output, tensors)
                except RuntimeError as error:
                    return Result({'failed at new shape': count, 'died': quoted(error)})
                if events:
                    break
    if not events:
        return Result({'outcome': 'no failure'})
    return Result({
        'failed at new shape': count,
        'outcome': f'redone in {events[0]["stage"]} on {events[0]["kernel"]}',
        'gradient error against fp32 math': _error_against_math(tensors, mask, grads),
    })


def nan_gradients(bench: Bench, mode: str) -> Result:
    figures = {}
    with guarded(mode):
        for length in (192, 200, 576):
            (query, key, value), mask = _inputs(bench, length)
            offset = (200 / bench.head_dim**0.5)**0.5  # Scores near -200, whose exp(-x) overflows in fp32.
            tensors = [query + offset, key - offset, value]
            is_finite = _gradients(_attend(tensors, mask), tensors)[0].isfinite().all()
            figures[f'length {length}'] = 'finite' if is_finite else 'NaN'
    return Result(figures)


def filling_error(bench: Bench, case: str) -> Result:
    """The call is as transformers makes it. `no_cudnn` shows how far two kernels differ without any filling."""

    def states(heads: int) -> torch.Tensor:
        size = (1, _LONG_ROW, heads, bench.head_dim)
        return torch.randn(size, device=bench.device, dtype=bench.dtype).transpose(1, 2)

    mask, first_real, key_heads = None, 0, bench.heads // 4
    if case != 'causal':
        mask = torch.ones(1, 1, _LONG_ROW, _LONG_ROW, device=bench.device, dtype=torch.bool).tril()
        first_real, key_heads = _LEFT_PADDING, bench.heads
        mask[..., :first_real] = False
    tensors = [states(heads).requires_grad_() for heads in (bench.heads, key_heads, key_heads)]
    grad_output = states(bench.heads)
    grad_output[:, :, :first_real] = 0  # No loss reads the padding.
    figures: dict[str, str] = {}
    for mode in ('stock', 'auto', 'no_cudnn'):
        with watching_kernels() as calls, guarded(mode) as end_batch:
            for length in range(32, 32 + UNPROVEN_IN_TRAINING):  # So many shapes reach cuDNN as they are.
                _attend(*_inputs(bench, length))
                end_batch()
            output = _attend(tensors, mask)
            grads = torch.autograd.grad(output, tensors, grad_output)
        real = [output.detach()[:, :, first_real:]]
        figures[mode] = '{} at length {}'.format(*calls[-1])
        if mode == 'stock':
            stock_real, stock_grads = real, grads
        else:
            figures[mode] += f', output error {_error(real, stock_real)}, gradient error {_error(grads, stock_grads)}'
        if not all(tensor.isfinite().all() for tensor in (output, *grads)):
            figures[mode] += ', NOT FINITE'
    return Result(figures)
