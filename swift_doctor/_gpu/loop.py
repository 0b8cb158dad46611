"""A training loop without ms-swift, on a random model as wide as Qwen3-8B."""
from __future__ import annotations

import random
import torch
import transformers
from contextlib import nullcontext
from typing import Any

from swift_patch.diagnostics.causal_mask import exact_model_types, without_redundant_masks
from .bench import CUDNN, Bench, guarded, watching_kernels
from .result import Result

_VOCABULARY = 8192


def _make_model(bench: Bench, layers: int) -> Any:
    width = bench.heads * bench.head_dim
    config = transformers.Qwen3Config(
        vocab_size=_VOCABULARY,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=bench.heads,
        num_key_value_heads=bench.heads // 4,
        head_dim=bench.head_dim,
        max_position_embeddings=40960,
        use_cache=False)
    with torch.device(bench.device):
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation='sdpa').to(bench.dtype)
    model.gradient_checkpointing_enable({'use_reentrant': False})
    return model.train()


def step_times(bench: Bench, mode: str, layers: int, rows: int, lengths: tuple[int, int]) -> Result:
    model, draws = _make_model(bench, bench.sized(layers, 2)), random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    model_types = set() if mode == 'stock' else exact_model_types(model)

    def step(sizes: torch.Tensor) -> float:
        real = torch.arange(int(sizes.max()), device=bench.device) < sizes[:, None]
        tokens = (torch.arange(real.shape[1], device=bench.device) * sizes[:, None]) % _VOCABULARY
        with without_redundant_masks(model_types) if model_types else nullcontext():
            loss = model(tokens, real.long(), labels=tokens.masked_fill(~real, -100)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        end_batch()
        return loss.item()

    times, losses, outside = [], [], []
    with watching_kernels() as calls, guarded(mode) as end_batch:
        for _ in range(bench.sized(24, 8)):
            sizes = [draws.randint(*map(bench.tokens, lengths)) for _ in range(rows)]
            seconds, loss = bench.seconds(lambda: step(torch.tensor(sizes, device=bench.device)))
            times.append(seconds)
            losses.append(loss)
            outside.append(bench.outside_mib())
    on_cudnn = [length for kernel, length in calls if kernel == CUDNN]
    figures = {
        'calls on cuDNN': f'{len(on_cudnn) / len(calls):.0%}, at {len(set(on_cudnn))} length(s)',
        'MiB gained outside torch': outside[-1] - outside[0],
        **bench.peak_memory(),
    }
    return Result(figures, times[len(times) // 4:], losses)
