"""What the guard and the recording cost, with the model's own work taken out."""
from __future__ import annotations

import psutil
import random
import tempfile
import time
import torch
import torch.nn.functional as F
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

from swift_patch.diagnostics.batches import split_batch
from swift_patch.diagnostics.causal_mask import without_redundant_masks
from swift_patch.diagnostics.incidents import LossWatch
from swift_patch.diagnostics.plan_budget import PlanBudget
from swift_patch.diagnostics.records import RecordWriter
from swift_patch.diagnostics.sdpa_guard import SdpaGuard
from swift_patch.diagnostics.stall import StallWatch
from swift_patch.diagnostics.step_metric import StepMetric
from swift_patch.diagnostics.step_tracker import StepTracker
from .common import print_table, spread

ROUNDS = 9


def microseconds(work: Callable[[], Any], repeats: int = 2000) -> float:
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


def make_step(stack: ExitStack) -> Callable[[], None]:
    """All that the hooks do for a step of one micro-batch of about 8,192 tokens, around a model that does nothing."""
    trainer = SimpleNamespace(
        state=SimpleNamespace(global_step=0),
        control=SimpleNamespace(should_save=False, should_evaluate=False),
        args=SimpleNamespace(device=torch.device('cpu'), logging_nan_inf_filter=True),
        template=SimpleNamespace(padding_free=False, unpad_batch=partial(split_batch, padding_free=False)))
    records, metric, budget = RecordWriter(), StepMetric(), PlanBudget()
    records.open(stack.enter_context(tempfile.TemporaryDirectory()), 0)
    tracker = StepTracker(trainer, records, reads_batches=True)
    tracker.on_step.append(metric.update)
    StallWatch(tracker).start(stack)
    losses, loss = LossWatch(tracker), torch.tensor(1.)
    tokens, mask = torch.randint(150_000, (4, 2148)), torch.ones(4, 2148, dtype=torch.long)

    def forward() -> torch.Tensor:
        with without_redundant_masks({'qwen3'}):
            return loss

    def step() -> None:
        width = random.randint(1948, 2148)
        batch = {'input_ids': tokens[:, :width], 'attention_mask': mask[:, :width]}
        tracker.get_batch_samples(list, iter([batch]))
        losses.training_step(tracker.training_step, tracker.compute_loss, forward)
        trainer.state.global_step += 1
        budget.end_batch()
        tracker.end_step()
        metric.compute()
        metric.reset()

    return step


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
        ['Memory growth from step 10,000 to 100,000', f'{sizes[-1] - sizes[0]:.1f} MB'],
    ])


if __name__ == '__main__':
    main()
