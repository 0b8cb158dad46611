"""What the guard and the recording cost, with the model's own work taken out."""
from __future__ import annotations

import psutil
import random
import tempfile
import time
import torch
import torch.nn.functional as F
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

from swift_patch.diagnostics._events import Inputs
from swift_patch.diagnostics._features import _start
from swift_patch.diagnostics._row_ids import content_hash
from swift_patch.diagnostics._run import Run
from swift_patch.diagnostics._settings import Settings
from swift_patch.diagnostics.batches import split_batch
from swift_patch.diagnostics.causal_mask import without_redundant_masks
from swift_patch.diagnostics.plan_budget import PlanBudget
from swift_patch.diagnostics.sdpa_guard import SdpaGuard
from swift_patch.diagnostics.step_metric import StepMetric
from .common import print_table, spread

ROUNDS = 9


def microseconds(work: Callable[[], object], repeats: int = 2000) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats * 1e6


def attention_overhead(on_cudnn: bool) -> list[float]:
    """Forward and backward of a tiny call, guarded less unguarded."""
    query, key, value = (torch.randn(1, 2, 4, 8, requires_grad=True) for _ in range(3))
    gradient, budget = torch.ones(1, 2, 4, 8), PlanBudget()

    def attend() -> None:
        F.scaled_dot_product_attention(query, key, value, is_causal=True).backward(gradient)

    microseconds(attend)  # The first calls are slow, with or without the guard.
    differences = []
    for _ in range(ROUNDS):
        bare = microseconds(attend)
        with SdpaGuard() as guard:
            guard.allows_cudnn = budget.allows
            for length in () if on_cudnn else range(5, 25):
                other = torch.zeros(1, 1, length, 8)
                F.scaled_dot_product_attention(other, other, other)
            differences.append(microseconds(attend) - bare)
    return differences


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


def main() -> None:
    torch.set_num_threads(1)
    with ExitStack() as stack:
        step, costs, sizes = make_step(stack), [], []
        for _ in range(10):
            costs.append(microseconds(step, 10_000))
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    print_table(['Work', 'Cost'], [
        ['Recording a step of one micro-batch of 8,192 tokens',
         spread(costs, 0) + ' µs'],
        ['An attention call kept off cuDNN',
         spread(attention_overhead(False), 0) + ' µs'],
        ['An attention call left to cuDNN',
         spread(attention_overhead(True), 0) + ' µs'],
        ['Hashing an image of a million pixels',
         spread(media_hash_milliseconds(), 0) + ' ms'],
        ['Memory growth from step 10,000 to 100,000', f'{sizes[-1] - sizes[0]:.1f} MB'],
    ])


if __name__ == '__main__':
    main()
