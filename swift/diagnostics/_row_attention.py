# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: padding_free
"""SDPA over rows that stand end to end, each attending to itself alone. Needs torch and transformers alone.

A mask across all rows would cost the square of the whole batch. So rows of like length are put side by side, for
attention alone, and share one causal call. A shorter row is filled up on its right, where no real token looks.

Note [The rows travel as the mask]
The model gets a `_Grouping` in place of its 4-D mask, and hands it to each layer. So a checkpoint's recompute sees the
rows of its own forward pass, and code that takes it for a tensor fails at once, instead of mixing rows silently.
"""
import numpy as np
import torch
from contextlib import contextmanager
from functools import wraps
from typing import Any, Iterator, List, Optional, Sequence, Tuple

from ._flat_prices import CPU_PRICES, Prices

MOST_CALLS = 8  # in one layer


def _best_cut(lengths: np.ndarray) -> Tuple[int, int]:
    """Of sorted lengths: the most scores that a second call can spare, and how many rows it then takes."""
    spared = np.arange(1, len(lengths) + 1) * (lengths[-1]**2 - lengths**2)
    return int(spared.max()), int(spared.argmax()) + 1


def group_rows(lengths: np.ndarray, prices: Prices = CPU_PRICES) -> List[np.ndarray]:
    """The numbers of the rows that share each call."""
    groups = [np.argsort(lengths, kind='stable')]
    while len(groups) < MOST_CALLS:
        (spared, cut), at = max((_best_cut(lengths[group]), at) for at, group in enumerate(groups))
        if spared < prices.scores_worth_a_call:
            break
        groups[at:at + 1] = np.split(groups[at], [cut])
    return groups


def _window_mask(width: int, window: Optional[int], device: torch.device) -> Optional[torch.Tensor]:
    if window is None or width <= window:
        return None
    return torch.ones(1, 1, width, width, dtype=torch.bool, device=device).tril_().triu_(1 - window)


class _Grouping:
    """Made before the first layer, from lengths that the host has. So no layer waits for the device."""

    def __init__(self, row_lengths: Sequence[int], window: Optional[int], device: torch.device, prices: Prices = CPU_PRICES) -> None:
        lengths = np.array(row_lengths)
        starts = np.cumsum(lengths) - lengths
        sources, is_real = [], []
        self._shapes = []
        for group in group_rows(lengths, prices):
            own = lengths[group, None]
            columns = np.arange(own.max())
            self._shapes.append((len(group), len(columns)))
            sources.append((starts[group, None] + np.minimum(columns, own - 1)).ravel())  # The last token is repeated.
            is_real.append((columns < own).ravel())
        source, slots = np.concatenate(sources), np.flatnonzero(np.concatenate(is_real))
        self._token_of_slot = torch.from_numpy(source).to(device)
        self._slot_of_token = torch.from_numpy(slots[np.argsort(source[slots], kind='stable')]).to(device)
        self.masks = [_window_mask(width, window, device) for _, width in self._shapes]

    def spread(self, states: torch.Tensor) -> List[torch.Tensor]:
        """From [1, heads, tokens, size] to [rows, heads, width, size] for each call."""
        slots = states.squeeze(0).transpose(0, 1).index_select(0, self._token_of_slot)
        parts = slots.split([rows * width for rows, width in self._shapes])
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, self._shapes)]

    def collect(self, outputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """From [rows, width, heads, size] for each call to [1, tokens, heads, size]."""
        slots = torch.cat([output.flatten(0, 1) for output in outputs])
        return slots.index_select(0, self._slot_of_token).unsqueeze(0)


@contextmanager
def attention_by_rows() -> Iterator[None]:
    """Must last until the backward pass has ended. A call with a real mask, or with none, goes through unchanged."""
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS as registry
    attend = registry['sdpa']

    @wraps(attend)
    def attend_by_rows(module: torch.nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor,
                       attention_mask: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(attention_mask, _Grouping):
            return attend(module, query, key, value, attention_mask, *args, **kwargs)
        grouping = attention_mask
        calls = zip(grouping.spread(query), grouping.spread(key), grouping.spread(value), grouping.masks)
        return grouping.collect([attend(module, *call, *args, **kwargs)[0] for call in calls]), None

    registry.register('sdpa', attend_by_rows)
    try:
        yield
    finally:
        if registry['sdpa'] is attend_by_rows:  # Otherwise the user has put in their own, which stays.
            registry.register('sdpa', attend)


@contextmanager
def rows_of(lengths: Sequence[int], device: torch.device, prices: Prices = CPU_PRICES) -> Iterator[None]:
    """Around the forward pass of one row that is made of these, inside `attention_by_rows`."""
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as registry
    build_mask = registry['sdpa']
    registry.register('sdpa', lambda *args, **request: _Grouping(lengths, request.get('local_size'), device, prices))
    try:
        yield
    finally:
        registry.register('sdpa', build_mask)
