# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: padding_free
"""Where flattening pays, on the device in use.

A GPU works while the host starts the next operation. So a small micro-batch takes as long as the host needs, and its
padding costs nothing, while flattening adds operations to each layer. A CPU pays for all padding.
The figures are fixed, not timed, so that equal runs make equal choices.
"""
import torch
from typing import Any, NamedTuple, Optional

# For one layer on an H100, in bfloat16, forward and backward, with gradient checkpointing.
_HOST_SECONDS = 8e-3
_SECONDS_A_POSITION = 1.2e-13, 3e-10  # for each square of the hidden size, and for each unit of it
_SECONDS_A_SCORE = 2.7e-14  # for each unit of the queries' width
_HOST_SECONDS_A_CALL = 5e-4  # one more attention call


class Prices(NamedTuple):
    least_positions: int  # A smaller micro-batch keeps its padding.
    scores_worth_a_call: int  # A further attention call must spare at least so many.


CPU_PRICES = Prices(least_positions=0, scores_worth_a_call=128**2)


def speed_of(device: torch.device) -> Optional[float]:
    """Roughly, as a multiple of an H100's; None for a CPU. A guess that is too high only flattens less."""
    if device.type == 'cpu':
        return None
    generation, _ = torch.cuda.get_device_capability(device)
    return 0.5 if generation < 9 else 1 if generation == 9 else 2.5


def prices_at(speed: Optional[float], config: Any) -> Prices:
    if speed is None:
        return CPU_PRICES
    hidden, heads = config.hidden_size, config.num_attention_heads
    width = heads * (getattr(config, 'head_dim', None) or hidden // heads)
    for_products, for_memory = _SECONDS_A_POSITION
    position, score = for_products * hidden**2 + for_memory * hidden, _SECONDS_A_SCORE * width
    return Prices(round(speed * _HOST_SECONDS / position), round(speed * _HOST_SECONDS_A_CALL / score))
