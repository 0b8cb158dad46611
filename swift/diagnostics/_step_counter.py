# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: statistics
"""Counts and times the steps of one rank."""
import time
from collections import defaultdict
from typing import Any, Callable, DefaultDict, List, Set, Tuple

from ._events import Inputs, Listener
from ._schema import Fallback


class StepCounter(Listener):

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.on_step: List[Callable[[Any], None]] = []
        self._counts: DefaultDict[str, float] = defaultdict(int)
        self._shapes: Set[Tuple[int, ...]] = set()
        self._step_start = time.perf_counter()

    def on_fetch_begin(self) -> None:
        self._step_start = time.perf_counter()  # This leaves out evaluation and saving, which come between steps.

    def on_batch_fetched(self, inputs: Inputs) -> None:
        if not isinstance(inputs, list):  # GRPO and GKD fetch a list of raw rows, and encode them inside the step.
            # The loader has just waited for the device to take this batch, so reading it back stalls nothing.
            shape, sequences = self.trainer.template.unpad_batch(inputs)
            self._count(shape, list(map(len, sequences)))

    def _count(self, shape: Tuple[int, ...], lengths: List[int]) -> None:
        counts = self._counts
        counts['tokens'] += sum(lengths)
        counts['padded'] += shape[0] * shape[1]
        counts['sequences'] += len(lengths)
        counts['len_max'] = max(counts['len_max'], *lengths)
        counts['new_shapes'] += shape not in self._shapes
        self._shapes.add(shape)

    def on_fallback(self, fallback: Fallback) -> None:
        self._counts['fallbacks'] += 1

    def on_step_end(self) -> None:
        step, self._counts = self._counts, defaultdict(int)
        now = time.perf_counter()
        step['seconds'], self._step_start = now - self._step_start, now
        for listener in self.on_step:
            listener(step)
