"""The models, and the micro-batches that each run draws."""
from __future__ import annotations

import math
import random
from collections.abc import Callable
from typing import NamedTuple


class Size(NamedTuple):
    """Of a Qwen3, as its config names them."""
    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int = 8
    head_dim: int = 128
    vocab_size: int = 151_936


SIZES = {'0.6B': Size(28, 1024, 3072, 16), '8B': Size(36, 4096, 12_288, 32)}


class MicroBatch(NamedTuple):
    lengths: tuple[int, ...]
    patches: tuple[int, int] | None = None  # the height and the width of its image

    @property
    def weight(self) -> int:
        return len(self.lengths) * max(self.lengths)


class Case(NamedTuple):
    draw: Callable[[random.Random], MicroBatch]
    tower: str | None = None  # a key of `training.TOWERS`
    trains_the_tower: bool = False
    left_padded: bool = False  # The mask then stays, as it does for GRPO or a user's own loss.


def around(tokens: int, rows: int = 1, spread: float = 0.5) -> Callable[[random.Random], MicroBatch]:
    shortest, longest = round((1 - spread) * tokens), round((1 + spread) * tokens)
    return lambda draws: MicroBatch(tuple(draws.randint(shortest, longest) for _ in range(rows)))


def always(tokens: int, rows: int = 1) -> Callable[[random.Random], MicroBatch]:
    return lambda draws: MicroBatch((tokens, ) * rows)


def chat(rows: int, median: int) -> Callable[[random.Random], MicroBatch]:

    def length(draws: random.Random) -> int:
        return min(4096, 16 + round(draws.lognormvariate(math.log(median), 0.7)))

    return lambda draws: MicroBatch(tuple(length(draws) for _ in range(rows)))


def image(draws: random.Random) -> MicroBatch:
    """About a million pixels, in patches of 14 x 14 pixels. Four patches give a token, and 200 of text follow."""
    height, width = (2 * draws.randint(26, 46) for _ in range(2))
    return MicroBatch((height * width // 4 + 200, ), (height, width))


CASES = {
    'one row of 500': Case(around(500)),
    'one row of 4,000': Case(around(4000)),
    'one row of 16,000': Case(around(16_000)),
    'one row of 32,000': Case(around(32_000)),
    'eight chat rows': Case(chat(8, 500)),
    'eight short chat rows': Case(chat(8, 150)),
    'eight rows with little padding': Case(around(800, rows=8, spread=0.2)),
    'Qwen2.5-VL tower': Case(image, 'Qwen2.5-VL'),
    'Qwen2.5-VL tower, trained': Case(image, 'Qwen2.5-VL', trains_the_tower=True),
    'Qwen3-VL tower': Case(image, 'Qwen3-VL'),
    'two masked rows of 4,000': Case(around(4000, rows=2), left_padded=True),
    'always 512': Case(always(512)),
}
