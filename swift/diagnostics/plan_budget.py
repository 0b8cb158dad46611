# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: prevention
"""Decides which attention shapes may reach cuDNN. Needs torch alone.

cuDNN builds a plan for each exact shape and torch never frees one. A plan pays only for a shape that keeps coming back.
"""
import torch
from collections import Counter
from torch.torch_version import TorchVersion
from typing import TYPE_CHECKING, Callable, Hashable, Set

from ._schema import UNPROVEN_IN_TRAINING
from .messages import logger

if TYPE_CHECKING:
    from .sdpa_call import SdpaCall

MAX_SHAPES = 16
# The first shapes are let through unproven, so that a run with a fixed shape has cuDNN from its first call.
UNPROVEN_IN_EVALUATION = 2
# A later shape must come in RECURRENCES micro-batches of one WINDOW.
RECURRENCES, WINDOW = 4, 32


def has_nan_gradient_bug(torch_version: str) -> bool:
    """Masked cuDNN attention gives NaN query gradients when length % 128 == 64 (pytorch issue 196678)."""
    return '2.11.0.dev0' <= TorchVersion(torch_version.split('+')[0]) <= '2.14.1'


class PlanBudget:
    """A refused shape is admitted only in `end_batch`, so a recompute gets the answer that its forward got."""

    def __init__(self, is_training: Callable[[], bool] = lambda: True) -> None:
        self.admitted: Set[Hashable] = set()
        self._is_training = is_training
        self._unproven = {True: UNPROVEN_IN_TRAINING, False: UNPROVEN_IN_EVALUATION}
        self._refused: Set[Hashable] = set()
        self._recurrences: Counter = Counter()
        self._batches = 0
        self._nan_bug = has_nan_gradient_bug(torch.__version__)
        self._announced = False

    def allows(self, call: 'SdpaCall') -> bool:
        query, key, value, mask, options = call
        if self._nan_bug and mask is not None and 64 in (query.shape[-2] % 128, key.shape[-2] % 128):
            return False
        if call.too_long_for_efficient:  # Only math would be left, and it cannot fit.
            return True
        mask_shape = None if mask is None else mask.shape
        shape = (query.shape, key.shape, value.shape, query.dtype, mask_shape, options['is_causal'])
        if shape in self.admitted:
            return True
        training = self._is_training()
        if self._unproven[training] and len(self.admitted) < MAX_SHAPES:
            self._unproven[training] -= 1
            self.admitted.add(shape)
            return True
        if training:
            self._refused.add(shape)
        return False

    def end_batch(self) -> None:
        self._batches += 1
        if self._refused or self._batches == WINDOW:
            self.announce()
        for shape in self._refused:
            self._recurrences[shape] += 1
            if self._recurrences[shape] >= RECURRENCES and len(self.admitted) < MAX_SHAPES:
                self.admitted.add(shape)
        self._refused.clear()
        if self._batches % WINDOW == 0:
            self._recurrences.clear()

    def announce(self) -> None:
        """Says once what was decided. A run that made no attention call has nothing to say."""
        if self._announced or not self.admitted:
            return
        self._announced = True
        if self._refused:
            logger.info(f'Attention shapes keep changing, and cuDNN would build a plan for each: from micro-batch '
                        f'{self._batches} on, it gets only shapes that recur ({MAX_SHAPES} at most), and long rows, '
                        'which are filled up to a few lengths.')
        else:
            logger.info(f'Attention has few shapes ({len(self.admitted)} in {self._batches} micro-batches), so their '
                        f'plans pay off: cuDNN stays available to them (to {MAX_SHAPES} shapes at most).')


class _FixedBudget(PlanBudget):
    """Admits the first shapes and no others, so that a shape keeps its kernel for the whole run.

    Kernels round differently. GRPO and its like divide by probabilities from an earlier pass over the same batch, and
    would take that difference for a change of the policy.
    """

    def __init__(self) -> None:
        super().__init__(is_training=lambda: True)

    def end_batch(self) -> None:
        self._refused.clear()

    def announce(self) -> None:
        if self.admitted:
            logger.info(f'Only the first {len(self.admitted)} attention shape(s), and long rows, could use cuDNN.')
