# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: prevention
"""Keeps cuDNN for long rows of ever new lengths, on a bounded number of plans. Needs torch alone.

On a long row cuDNN saves more than its plan costs. So the row is filled up on its right to one of a few lengths, for
attention alone. No real token attends to the filling, because the call is causal or its mask says so.
"""
import torch
import torch.nn.functional as F
from typing import Hashable, Optional, Set, Tuple

from .sdpa_call import SdpaCall

# A shorter call gains less from cuDNN than the copies and the guard cost. A wide model gets there sooner.
_LONG, _LONG_IF_WIDE = 6144, 2048  # tokens
_WIDE = 6 << 20  # numbers in the query

_TILE = 128  # cuDNN computes whole tiles anyway.
# How many lengths there are from one power of two to the next, and up to how many shapes in all they may be taken.
# Each grid is part of the one before it. So a call gets the same length each time, as its recompute must.
_GRIDS = ((64, 176), (16, 224), (4, 240))


class LongShapes:
    """The shapes that long calls have brought to cuDNN, beyond those of the `PlanBudget`."""

    def __init__(self) -> None:
        self.admitted: Set[Hashable] = set()

    def length_for(self, call: SdpaCall) -> Optional[int]:
        """The length at which this call may use cuDNN, if there is one."""
        if call.query.dim() != 4 or (length := call.query.shape[2]) < _LONG_IF_WIDE:
            return None
        if call.mask is None and not call.options['is_causal']:
            # A vision tower's full attention would see the filling. Its first shapes get cuDNN as they are.
            shape = *_all_but_the_length(call), length, call.key.shape[-2]
            return length if self._admit(shape, _GRIDS[0][1]) else None
        if not _can_be_filled(call) or (length < _LONG and call.query.numel() < _WIDE):
            return None
        for lengths_an_octave, most_shapes in _GRIDS:
            step = max(_TILE, (1 << (length.bit_length() - 1)) // lengths_an_octave)
            filled = length + -length % step
            if self._admit((*_all_but_the_length(call), filled), most_shapes):
                return filled
        return None

    def _admit(self, shape: Hashable, most_shapes: int) -> bool:
        if len(self.admitted) < most_shapes:
            self.admitted.add(shape)
        return shape in self.admitted


def repays_the_guard(call: SdpaCall) -> bool:
    """Even with its plan made. Around a small causal call a GPU waits for the host, and flash does as well."""
    query = call.query
    return query.is_cpu or not call.options['is_causal'] or query.numel() >= _WIDE or query.shape[-2] >= _LONG


def _can_be_filled(call: SdpaCall) -> bool:
    length, mask = call.query.shape[2], call.mask
    if call.key.dim() != 4 or call.key.shape[2] != length:
        return False
    return mask is None or (mask.dtype == torch.bool and mask.shape[-2:] == (length, length))


def _all_but_the_length(call: SdpaCall) -> Tuple[Hashable, ...]:
    query, key, value, mask, options = call
    mask_shape = None if mask is None else mask.shape[:-2]
    return query.shape[:2], key.shape[1], key.shape[-1], value.shape[-1], query.dtype, mask_shape, options['is_causal']


def filled_up(call: SdpaCall, length: int) -> SdpaCall:
    own = call.query.shape[2]
    if own == length:
        return call

    def with_zeros(states: torch.Tensor) -> torch.Tensor:
        # Tokens stay before heads in memory, as models have them. The output then needs no copy.
        return F.pad(states.transpose(1, 2), (0, 0, 0, 0, 0, length - own)).transpose(1, 2)

    mask = call.mask
    if mask is not None:
        mask = F.pad(mask, (0, length - own, 0, length - own))
        mask[..., own:, :] = True  # A token that attends to nothing can give NaN.
    return SdpaCall(with_zeros(call.query), with_zeros(call.key), with_zeros(call.value), mask, call.options)


def cut_back(output: torch.Tensor, length: int) -> torch.Tensor:
    """In the order of memory, so that the gradient keeps that order too."""
    return output if output.shape[2] == length else output.transpose(1, 2)[:, :length].transpose(1, 2)
