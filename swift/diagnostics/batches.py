# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: statistics
"""Takes a collated batch apart into its sequences."""
import hashlib
import json
import numpy as np
from typing import Any, List, Mapping, NamedTuple, Tuple

_ROW_LENGTHS = 'row_lengths'  # marks a batch that was flattened after its collator  # feature: padding_free


class UnpaddedBatch(NamedTuple):
    shape: Tuple[int, ...]
    sequences: List[np.ndarray]


def split_batch(inputs: Mapping[str, Any], padding_free: bool) -> UnpaddedBatch:
    prefix = 'completion_' if 'completion_input_ids' in inputs else ''  # KTO
    if f'{prefix}input_ids' not in inputs:
        raise ValueError('unknown batch layout: it has no input_ids')
    input_ids = inputs[f'{prefix}input_ids'].cpu().numpy()
    if input_ids.ndim != 2:
        raise ValueError(f'unknown batch layout: input_ids has shape {input_ids.shape}')
    padding_free = padding_free or _ROW_LENGTHS in inputs  # feature: padding_free
    if padding_free:
        positions = inputs.get(f'{prefix}text_position_ids', inputs.get(f'{prefix}position_ids'))
        starts = np.flatnonzero(positions.cpu().numpy().reshape(input_ids.size) == 0)
        return UnpaddedBatch(input_ids.shape, np.split(input_ids.reshape(-1), starts[1:]))
    mask = inputs.get(f'{prefix}attention_mask')
    if mask is None:
        return UnpaddedBatch(input_ids.shape, list(input_ids))
    if mask.shape != input_ids.shape:
        raise ValueError(f'unknown batch layout: attention_mask has shape {tuple(mask.shape)}')
    return UnpaddedBatch(input_ids.shape, [row[real] for row, real in zip(input_ids, mask.cpu().numpy() != 0)])


def sequence_hash(token_ids: Any) -> str:  # feature: incidents
    """Part of the record format and of skip files: it must never change."""
    return hashlib.blake2b(np.asarray(token_ids, dtype='<i4').tobytes(), digest_size=8).hexdigest()


def row_sequences(encoded: Mapping[str, Any], mode: str) -> List[Any]:  # feature: incidents
    """The sequences that `split_batch` will find for one encoded row, in that template mode."""
    prefixes = {'rlhf': ['chosen_', 'rejected_'], 'kto': ['chosen_']}.get(mode, [''])
    return [encoded[f'{prefix}input_ids'] for prefix in prefixes]


def vocabulary_hash(tokenizer: Any) -> str:  # feature: incidents
    entries = sorted((index, str(token)) for token, index in tokenizer.get_vocab().items())
    return hashlib.blake2b(json.dumps(entries).encode(), digest_size=8).hexdigest()
