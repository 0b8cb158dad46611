# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Names an encoded row. These hashes are stored in records and skip files, so they must never change."""
import hashlib
import numpy as np
import torch
from typing import Any, Iterator, List, Mapping, Set, Tuple

from .batches import row_sequences, sequence_hash

Row = Mapping[str, Any]  # as `Template.encode` gives it


def unpacked(rows: List[Any]) -> List[Row]:
    """With packing, the collator is given lists of rows."""
    return [row for pack in rows for row in pack] if isinstance(rows[0], list) else rows


def token_hashes(row: Row, mode: str) -> Tuple[str, ...]:
    return tuple(map(sequence_hash, row_sequences(row, mode)))


def content_hash(row: Row) -> str:
    """Of what tells apart rows with the same tokens: their labels and their media."""
    digest = hashlib.sha256()  # Most processors have instructions for it, and an image takes megabytes.
    for key, value in sorted(row.items()):
        is_labels = key.endswith('labels') and value is not None
        for array in [np.asarray(value, dtype='<f8')] if is_labels else _arrays(value):
            digest.update(f'{key}{tuple(array.shape)}'.encode())
            digest.update(_bytes_of(array))
    return digest.hexdigest()[:16]


def media_keys(row: Row) -> Set[str]:
    """A template gives text as lists of numbers, and all else as tensors or arrays."""
    return {key for key, value in row.items() if next(_arrays(value), None) is not None}


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, (torch.Tensor, np.ndarray)):
        yield value
    elif isinstance(value, Mapping):
        yield from _arrays(list(value.values()))
    elif isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, (int, float)):
                yield from _arrays(item)


def _bytes_of(array: Any) -> Any:
    if isinstance(array, torch.Tensor):  # numpy has no bfloat16.
        return array.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return array.tobytes()
