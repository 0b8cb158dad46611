"""An ms-swift plugin: the remedy of padding each batch to a multiple of 128."""
from typing import Any

from swift.template import Template

_collate = Template.data_collator


def data_collator(self: Any, batch: Any, *, padding_to: Any = None) -> Any:
    return _collate(self, batch, padding_to=-(-max(len(row['input_ids']) for row in batch) // 128) * 128)


Template.data_collator = data_collator
