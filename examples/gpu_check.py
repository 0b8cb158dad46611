"""Measures cuDNN attention and the guard on a GPU, and prints tables to paste into a PR.

It needs torch, transformers and this checkout, and the whole card: it fills the memory on purpose.
With --dry-run it runs on the CPU against a simulated cuDNN, which tests the script and measures nothing.
"""
from __future__ import annotations

import argparse
import multiprocessing
import random
import statistics
import sys
import time
import torch
import torch.nn.functional as F
import transformers
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from torch.nn.attention import SDPBackend, sdpa_kernel
from typing import Any

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(CHECKOUT), str(CHECKOUT / 'swift')]

from diagnostics.causal_mask import exact_model_types, without_redundant_masks  # noqa: E402 isort:skip
from diagnostics.device import device_memory  # noqa: E402 isort:skip
from diagnostics.plan_budget import PlanBudget  # noqa: E402 isort:skip
from diagnostics.sdpa_guard import SdpaGuard  # noqa: E402 isort:skip
from swift_doctor.demo.simulated_cudnn import SimulatedCudnn  # noqa: E402 isort:skip


@dataclass
class Bench:
    device: str = 'cuda'
    dtype: torch.dtype = torch.bfloat16
    shapes: int = 24
    steps: int = 24
    shortest: int = 500
    longest: int = 2000
    layers: int = 12  # Each as wide as one of Qwen3-8B.
    heads: int = 32
    head_dim: int = 128
    simulated: SimulatedCudnn | None = None

    def seconds(self, work: Callable[[], Any]) -> tuple[float, Any]:
        getattr(torch, self.device).synchronize()
        start = time.perf_counter()
        result = work()
        getattr(torch, self.device).synchronize()
        return time.perf_counter() - start, result

    def outside_mib(self) -> int:
        return device_memory(torch.device(self.device)).get('outside', 0)

    def attention_inputs(self, length: int) -> tuple[list[torch.Tensor], torch.Tensor]:
        size = (2, self.heads, length, self.head_dim)
        tensors = [torch.randn(size, device=self.device, dtype=self.dtype, requires_grad=True) for _ in range(3)]
        mask = torch.ones(2, 1, length, length, device=self.device, dtype=torch.bool).tril()
        mask[1, :, :, length // 2:] = False
        return tensors, mask

    def new_lengths(self) -> list[int]:
        return [length for length in range(self.shortest, 2 * self.longest) if length % 128 != 64][:self.shapes]

    @contextmanager
    def full_card(self) -> Iterator[None]:
        """As late in a long run: torch's allocator has room in its own pool, and the driver has none left."""
        ballast = []
        if self.simulated:
            self.simulated.capacity = len(self.simulated.plans)
        else:
            pool = [torch.empty(size, dtype=torch.uint8, device='cuda') for size in [4 << 30] + [1 << 19] * 256]
            for size in (1 << 30, 1 << 25, 1 << 20):
                with suppress(torch.OutOfMemoryError):
                    while True:
                        ballast.append(torch.empty(size, dtype=torch.uint8, device='cuda'))
            pool.clear()
        yield


def attend(tensors: Sequence[torch.Tensor], mask: torch.Tensor | None) -> torch.Tensor:
    return F.scaled_dot_product_attention(tensors[0], tensors[1], tensors[2], mask, is_causal=mask is None)


def gradients(output: torch.Tensor, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return torch.autograd.grad(output, tensors, output.detach())


def error_against_math(tensors: Sequence[torch.Tensor], mask: torch.Tensor, grads: Sequence[torch.Tensor]) -> str:
    exact = [tensor.detach().float().requires_grad_() for tensor in tensors]
    with sdpa_kernel(SDPBackend.MATH):
        expected = gradients(attend(exact, mask), exact)
    return f'{torch.stack([(got - want).norm() / want.norm() for got, want in zip(grads, expected)]).max():.1e}'


def shape_cost(bench: Bench, masked: bool) -> list[Any]:
    times: list[list[float]] = []
    for length in bench.new_lengths():
        tensors, mask = bench.attention_inputs(length)
        times.append([])
        for _ in ('new', 'again'):
            forward, output = bench.seconds(lambda: attend(tensors, mask if masked else None))
            times[-1] += [forward, bench.seconds(lambda: gradients(output, tensors))[0]]
        if len(times) == 1:  # The first shape also loads the libraries.
            before = bench.outside_mib()
    medians = [f'{1e3 * statistics.median(column):.1f}' for column in zip(*times[1:])]
    growth = (bench.outside_mib() - before) / (len(times) - 1)
    kernel = 'simulated' if bench.simulated else type(output.grad_fn).__name__.removeprefix('ScaledDotProduct')
    return ['yes' if masked else 'no', kernel.removesuffix('Backward0'), *medians, f'{growth:.2f}']


def failure(bench: Bench, stage: str, guarded: bool) -> list[Any]:
    events: list[dict[str, Any]] = []
    warm_up, *cases = map(bench.attention_inputs, bench.new_lengths())
    row = [stage, 'recover' if guarded else 'stock']
    with ExitStack() as stack:
        if guarded:
            stack.enter_context(SdpaGuard()).on_fallback.append(events.append)
        gradients(attend(*warm_up), warm_up[0])
        outputs = [attend(*case) if stage == 'backward' else None for case in cases]
        with bench.full_card():
            for count, ((tensors, mask), output) in enumerate(zip(cases, outputs), 1):
                try:
                    if output is None:
                        output = attend(tensors, mask)
                    if stage == 'backward' or events:
                        grads = gradients(output, tensors)
                except RuntimeError as error:
                    return [*row, count, f'died: `{str(error).splitlines()[0][:94]}`', '']
                if events:
                    break
    if not events:
        return [*row, '', 'no failure', '']
    outcome = f'redone in {events[0]["stage"]} on {events[0]["kernel"]}'
    return [*row, count, outcome, error_against_math(tensors, mask, grads)]


def nan_gradients(bench: Bench, mode: str) -> list[Any]:
    row = [mode]
    with ExitStack() as stack:
        if mode == 'auto':
            stack.enter_context(SdpaGuard()).allows_cudnn = PlanBudget().allows
        for length in (192, 200, 576):
            (query, key, value), mask = bench.attention_inputs(length)
            offset = (200 / bench.head_dim**0.5)**0.5  # Scores near -200, whose exp(-x) overflows in fp32.
            tensors = [query + offset, key - offset, value]
            row.append('finite' if gradients(attend(tensors, mask), tensors)[0].isfinite().all() else 'NaN')
    return row


def make_model(bench: Bench) -> Any:
    torch.manual_seed(0)
    width = bench.heads * bench.head_dim
    config = transformers.Qwen3Config(
        vocab_size=8192,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=bench.layers,
        num_attention_heads=bench.heads,
        num_key_value_heads=bench.heads // 4,
        head_dim=bench.head_dim,
        use_cache=False)
    with torch.device(bench.device):
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation='sdpa').to(bench.dtype)
    model.gradient_checkpointing_enable({'use_reentrant': False})
    return model.train()


def step_time(bench: Bench, varying: bool, mode: str) -> list[Any]:
    model, draws, budget = make_model(bench), random.Random(0), PlanBudget()
    optimizer, times, outside = torch.optim.AdamW(model.parameters(), 1e-4), [], []
    model_types = exact_model_types(model) if mode == 'auto' else set()

    def step(lengths: torch.Tensor) -> float:
        real = torch.arange(int(lengths.max()), device=bench.device) < lengths[:, None]
        tokens = (torch.arange(real.shape[1], device=bench.device) * lengths[:, None]) % 8192
        with without_redundant_masks(model_types) if model_types else nullcontext():
            loss = model(tokens, real.long(), labels=tokens.masked_fill(~real, -100)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        budget.end_batch()
        return loss.item()

    with ExitStack() as stack:
        if mode != 'stock':
            guard = stack.enter_context(SdpaGuard(use_cudnn=mode != 'no_cudnn'))
            if mode == 'auto':
                guard.allows_cudnn = budget.allows
        for _ in range(bench.steps):
            lengths = [draws.randint(bench.shortest, bench.longest) if varying else 2 * bench.longest for _ in range(4)]
            seconds, loss = bench.seconds(lambda: step(torch.tensor(lengths, device=bench.device)))
            times.append(1e3 * seconds)
            outside.append(bench.outside_mib())
    settled = times[len(times) // 4:]
    spread = f'{statistics.median(settled):.0f} ({min(settled):.0f}-{max(settled):.0f})'
    return ['varying' if varying else 'fixed', mode, spread, outside[-1] - outside[0], f'{loss:.4f}']


def run_case(bench: Bench, experiment: Callable[..., list[Any]], case: tuple[Any, ...]) -> list[Any]:
    with bench.simulated or nullcontext():
        return experiment(bench, *case)


def print_table(bench: Bench, title: str, header: str, experiment: Callable[..., list[Any]],
                cases: Sequence[tuple[Any, ...]]) -> None:
    """Each case has a process of its own, because plans are never freed."""
    print(f'\n{title}\n\n| {header} |\n|' + ' --- |' * (header.count('|') + 1))
    processes = multiprocessing.get_context('forkserver')
    processes.set_forkserver_preload(['torch._dynamo', 'transformers.models.qwen3.modeling_qwen3'])
    for case in cases:
        with ProcessPoolExecutor(1, processes) as process:
            row = process.submit(run_case, bench, experiment, case).result()
        print('| ' + ' | '.join(map(str, row)) + ' |', flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--dry-run', action='store_true', help='run on the CPU, with cuDNN simulated')
    if parser.parse_args().dry_run:
        bench = Bench('cpu', torch.float32, 4, 8, 20, 80, 2, 4, 16, SimulatedCudnn(plan_seconds=0.02))
        machine = 'Dry run on the CPU: cuDNN is simulated'
    elif torch.cuda.is_available():
        bench, machine = Bench(), f'{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}'
    else:
        parser.error('torch finds no GPU; --dry-run tries the script without one')
    start = time.perf_counter()
    print(f'{machine}, torch {torch.__version__}, transformers {transformers.__version__}')
    print_table(
        bench, 'One attention call (median ms)',
        'Mask | Kernel | New shape: forward | backward | Seen shape: forward | backward | MiB outside torch a shape',
        shape_cost, [(True, ), (False, )])
    print_table(bench, 'New shapes on a full card',
                'Pass | Guard | Failed at new shape | Outcome | Gradient error against fp32 math', failure,
                [(stage, guarded) for stage in ('forward', 'backward') for guarded in (False, True)])
    print_table(bench, 'Query gradients with a mask and very low scores', 'Guard | Length 192 | 200 | 576',
                nan_gradients, [('stock', ), ('auto', )])
    print_table(bench, f'Training a {bench.layers}-layer Qwen3 on batches of four rows',
                'Lengths | Guard | ms a step, median (range) | MiB gained outside torch | Last loss', step_time,
                [(varying, mode) for varying in (True, False) for mode in ('stock', 'auto', 'no_cudnn')])
    print(f'\nThis took {time.perf_counter() - start:.0f} s.')


if __name__ == '__main__':
    main()
