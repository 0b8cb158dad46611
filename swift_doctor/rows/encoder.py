"""Rebuilds a run's template from its `args.json`, with the tokenizer and no weights."""
from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

from swift_patch.diagnostics._row_ids import Row, token_hashes
from swift_patch.diagnostics.batches import vocabulary_hash
from ..errors import DoctorError

_MODEL_SETTINGS = ('model_type', 'model_revision', 'task_type', 'num_labels', 'problem_type', 'new_special_tokens',
                   'max_model_len', 'model_kwargs', 'use_hf', 'torch_dtype')
_PLUGIN_SETTINGS = ('external_plugins', 'custom_register_path')
_WAY_OUT = 'Give the folder of the model, or of a full checkpoint, with --model DIR.'


class Encoder:

    def __init__(self, saved: Mapping[str, Any], start: Mapping[str, Any], model: str | None) -> None:
        from swift.arguments import BaseArguments
        from swift.arguments.base_args.data_args import DataArguments
        from swift.arguments.base_args.template_args import TemplateArguments
        template_settings, data_settings, accepted = ({
            field.name
            for field in dataclasses.fields(owner) if field.init and field.name in saved
        } for owner in (TemplateArguments, DataArguments, BaseArguments))
        settings = {name: saved[name] for name in accepted & {*template_settings, *data_settings, *_MODEL_SETTINGS}}
        plugins = [path for name in _PLUGIN_SETTINGS for path in saved.get(name) or []]
        self.missing_plugins = [path for path in plugins if not os.path.exists(path)]
        settings.update(external_plugins=list(filter(os.path.exists, plugins)), system=None, load_args=False)
        model = model or _model_of(saved)
        try:
            self.args = BaseArguments(model=model, **settings)
            # The saved values are final, and a second pass over them could change them.
            vars(self.args).update({name: saved[name] for name in template_settings})
            self._template = self.args.get_template(self.args.get_model_processor(load_model=False)[1])
        except Exception as error:
            raise DoctorError(f'Cannot rebuild the tokenizer and template from {model}: {error}. {_WAY_OUT}') from error
        self._template.set_mode(start.get('template_mode', 'train'))
        if start.get('vocabulary') not in (None, vocabulary_hash(self._template.tokenizer)):
            raise DoctorError(f'The tokenizer in {model} has changed: it is not the one that the run used. {_WAY_OUT}')

    def hashes(self, row: dict[str, Any]) -> Iterator[tuple[str, ...]]:
        """Once for each training row that it gives: `--truncation_strategy split` makes several."""
        return (hashes for hashes, _ in self._encode(row))

    def _encode(self, row: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], Row]]:
        encoded = row if 'input_ids' in row and 'messages' not in row else self._template.encode(row)
        for piece in encoded if isinstance(encoded, (list, tuple)) else [encoded]:
            yield token_hashes(piece, self._template.mode), piece


def _model_of(saved: Mapping[str, Any]) -> str:
    model, folder = str(saved.get('model')), str(saved.get('model_dir'))
    for candidate in (model, folder):
        if os.path.isdir(candidate):
            return candidate
    if model.startswith(('/', '.', '~')) or model.count('/') != 1 or folder.endswith(model):
        raise DoctorError(f'The tokenizer has moved: {model} is no longer there. {_WAY_OUT}')
    return model  # A hub's id, of which ms-swift fetches no weights.
