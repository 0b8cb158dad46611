"""What the guard and the recording cost, with the model's own work taken out."""
from __future__ import annotations

import psutil
import random
import statistics
import tempfile
import time
import torch
import torch.nn.functional as F
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from torch.nn.attention import SDPBackend
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

from swift_patch.diagnostics._events import Inputs
from swift_patch.diagnostics._features import _start
from swift_patch.diagnostics._gate import Gate
from swift_patch.diagnostics._padding_free import _FLATTENING
from swift_patch.diagnostics._row_ids import content_hash
from swift_patch.diagnostics._run import Run
from swift_patch.diagnostics._settings import Settings
from swift_patch.diagnostics.batches import split_batch
from swift_patch.diagnostics.causal_mask import without_redundant_masks
from swift_patch.diagnostics.plan_budget import PlanBudget
from swift_patch.diagnostics.sdpa_guard import SdpaGuard
from swift_patch.diagnostics.step_metric import StepMetric
from .common import print_table, spread
from .estimate.cases import SIZES
from .estimate.training import decoder, make_trainer

ROUNDS = 9
_fused_sdp_choice = torch._fused_sdp_choice


def microseconds(work: Callable[[], object], repeats: int = 2000) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats * 1e6


class Route(NamedTuple):
    """A tiny attention call that takes one way through the guard."""
    options: dict[str, Any]
    dtype: torch.dtype = torch.float32
    autocast: bool = False
    cudnn: bool = False  # whether torch would choose it
    is_refused: bool = False  # by the budget


_CAUSAL = dict(attn_mask=None, dropout_p=0., scale=0.3, is_causal=True)  # as transformers calls it
ROUTES = {
    'that torch would not give to cuDNN': Route(_CAUSAL),
    'the same, with a mask': Route(dict(_CAUSAL, attn_mask=torch.ones(4, 4, dtype=torch.bool), is_causal=False)),
    'the same, under autocast': Route(_CAUSAL, torch.bfloat16, autocast=True),
    'a window of a vision tower': Route(dict(_CAUSAL, is_causal=False), cudnn=True),
    'kept off cuDNN': Route(_CAUSAL, cudnn=True, is_refused=True),
    'left to cuDNN': Route(_CAUSAL, cudnn=True),
}


def _choosing_cudnn(*args: Any, **kwargs: Any) -> int:
    _fused_sdp_choice(*args, **kwargs)  # Its cost counts.
    return SDPBackend.CUDNN_ATTENTION.value


def attention_overhead(route: Route, with_gradients: bool) -> list[float]:
    """Guarded less unguarded, in turns. The same kernel runs in both."""
    tensors = [torch.randn(1, 2, 4, 8, dtype=route.dtype, requires_grad=with_gradients) for _ in range(3)]
    gradient = torch.ones_like(tensors[0])

    def attend(sdpa: Callable[..., torch.Tensor]) -> None:
        output = sdpa(*tensors, **route.options)
        if with_gradients:
            output.backward(gradient)

    with SdpaGuard() as guard, torch.autocast('cpu', enabled=route.autocast), ExitStack() as stack:
        guard._follow(PlanBudget())
        if route.cudnn:
            stack.enter_context(mock.patch.object(torch, '_fused_sdp_choice', _choosing_cudnn))
        for length in range(5, 25) if route.is_refused else ():
            other = torch.zeros(1, 1, length, 8)
            F.scaled_dot_product_attention(other, other, other, is_causal=True)
        guard.end_batch()
        guarded, bare = partial(attend, F.scaled_dot_product_attention), partial(attend, guard.sdpa)
        turns = [[microseconds(guarded, 20) - microseconds(bare, 20) for _ in range(50)] for _ in range(ROUNDS)]
    return list(map(statistics.median, turns))


class _IdleTrainer:
    """As much of a trainer as the diagnostics look at, around a model that does nothing."""

    def __init__(self, output_dir: str) -> None:
        self.state = SimpleNamespace(global_step=0)
        self.control = SimpleNamespace(should_save=False, should_evaluate=False)
        self.args = SimpleNamespace(output_dir=output_dir, device=torch.device('cpu'), use_cpu=True, deepspeed=None)
        vars(self.args).update(logging_nan_inf_filter=True, torch_compile=False, process_index=0, world_size=1)
        self.template = SimpleNamespace(mode='train', padding_free=False, sequence_parallel_size=1)
        self.template.unpad_batch = partial(split_batch, padding_free=False)
        self.template.tokenizer = SimpleNamespace(get_vocab=dict)
        self.model = SimpleNamespace(training=True, config=None, modules=list)
        self.model_meta = SimpleNamespace(is_multimodal=False)
        self.custom_metrics: dict[str, dict[str, StepMetric]] = {'train': {}}
        self.callback_handler = SimpleNamespace(callbacks=[])
        self.add_callback = self.callback_handler.callbacks.append
        self.pop_callback = self.callback_handler.callbacks.remove
        self.evaluate = self._evalscope_eval = self._save_checkpoint = object
        self._loss = torch.tensor(1.)

    def get_batch_samples(self, batches: Iterator[Inputs]) -> tuple[list[Inputs], None]:
        return [next(batches)], None

    def training_step(self, model: object, inputs: Inputs) -> torch.Tensor:
        return self.compute_loss(model, inputs)

    def compute_loss(self, model: object, inputs: Inputs) -> torch.Tensor:
        with without_redundant_masks({'qwen3'}):  # The patch does this for ms-swift's own trainers alone.
            return self._loss


def make_step(stack: ExitStack) -> Callable[[], None]:
    """All that the patch does for a step of one micro-batch of about 8,192 tokens."""
    trainer = _IdleTrainer(stack.enter_context(tempfile.TemporaryDirectory()))
    _start(Run(trainer, Settings()), stack)
    callback, = trainer.callback_handler.callbacks
    tokens, mask = torch.randint(150_000, (4, 2148)), torch.ones(4, 2148, dtype=torch.long)

    def step() -> None:
        width = random.randint(1948, 2148)
        (batch, ), _ = trainer.get_batch_samples(
            iter([{
                'input_ids': tokens[:, :width],
                'attention_mask': mask[:, :width]
            }]))
        trainer.training_step(trainer.model, batch)
        callback.on_pre_optimizer_step()
        trainer.state.global_step += 1
        callback.on_step_end()
        metric = trainer.custom_metrics['train']['step']
        metric.compute()
        metric.reset()
        callback.on_log()

    return step


def media_hash_milliseconds() -> list[float]:
    """Of a row with an image of a million pixels, as Qwen2-VL encodes it: two frames of three float32 channels."""
    row = {'labels': list(range(1500)), 'pixel_values': torch.randn(1_000_000, 6)}
    return [microseconds(partial(content_hash, row), 5) / 1000 for _ in range(ROUNDS)]


def gate_milliseconds() -> tuple[list[float], list[float]]:
    """Of the first answer and of a later one, for both features, on Qwen3-8B with LoRA."""
    with tempfile.TemporaryDirectory() as scratch:
        trainer = make_trainer(Path(scratch))
    trainer.model = decoder(SIZES['8B'], trainer, lora=True)
    batch, first, later = dict.fromkeys(['input_ids', 'attention_mask', 'labels']), [], []
    for _ in range(ROUNDS):
        gate = Gate(trainer)

        def ask() -> None:
            if obstacle := gate.why_closed(batch, _FLATTENING) or gate.why_closed(batch):
                raise RuntimeError(f'The gate is closed: {obstacle}')

        first.append(microseconds(ask, 1) / 1000)
        later.append(microseconds(ask, 20) / 1000)
    return first, later


def main() -> None:
    torch.set_num_threads(1)
    rows = [[name, *(spread(attention_overhead(route, with_gradients), 1) for with_gradients in (False, True))]
            for name, route in ROUTES.items()]
    print_table(['An attention call', 'More µs, forward', 'Forward and backward'], rows)
    print()
    with ExitStack() as stack:
        step, costs, sizes = make_step(stack), [], []
        for _ in range(10):
            costs.append(microseconds(step, 10_000))
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    first, later = gate_milliseconds()
    print_table(['Work', 'Cost'], [
        ['The gate, at the first micro-batch', spread(first, 0) + ' ms'],
        ['The gate, at a later one', spread(later, 1) + ' ms'],
        ['Recording a step of one micro-batch of 8,192 tokens',
         spread(costs, 0) + ' µs'],
        ['Hashing an image of a million pixels',
         spread(media_hash_milliseconds(), 0) + ' ms'],
        ['Memory growth from step 10,000 to 100,000', f'{sizes[-1] - sizes[0]:.1f} MB'],
    ])


if __name__ == '__main__':
    main()
