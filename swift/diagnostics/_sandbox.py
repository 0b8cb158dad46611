# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: prevention
"""A copy of the trainer, on which its loss can be tried out without any effect on the run.

One trial speaks for the whole run only if the loss depends on nothing but the batch and the settings. So it is an error
here to look at the step, to keep a count, to draw a random number or to call another rank.
"""
import copy
import inspect
import numpy as np
import random
import torch
from collections import defaultdict
from enum import Enum
from torch.utils._python_dispatch import TorchDispatchMode
from typing import Any, Callable, Dict, List, NoReturn, Optional, Sequence, Tuple

from ._own_code import loss_modules

_Refuse = Callable[[str], NoReturn]
_CPU = torch.device('cpu')
_MOST_ENTRIES = 100  # in a setting; a dataset can be a list too
_LOOKS_FOR_TOKENS = ('aten::eq', 'aten::ne', 'aten::isin')


def _is_plain(value: object) -> bool:
    if isinstance(value, (dict, list, tuple, set)):
        entries = value.values() if isinstance(value, dict) else value
        return len(entries) <= _MOST_ENTRIES and all(map(_is_plain, entries))
    return value is None or isinstance(value, (str, int, float, Enum, torch.dtype))


class _Hidden:
    """In place of a part of the run."""

    def __init__(self, name: str, refuse: _Refuse) -> None:
        self.__name, self.__refuse = name, refuse

    def __getattr__(self, attribute: str) -> NoReturn:
        self.__refuse(f'it uses {self.__name}.{attribute}')

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        self.__refuse(f'it calls {self.__name}')


class _Shadow:
    """Has copies of an object's plain values, and hides its other parts."""

    def __init__(self, original: object, refuse: _Refuse, **own: object) -> None:
        self.__original, self.__refuse = original, refuse
        vars(self).update(own)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__original, name)
        return copy.deepcopy(value) if _is_plain(value) else _Hidden(name, self.__refuse)


class _Operations(TorchDispatchMode):
    """Stops an operation before it runs."""

    def __init__(self, vocabulary: int, refuse: _Refuse) -> None:
        super().__init__()
        self._vocabulary, self._refuse = vocabulary, refuse

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if 'c10d' in func.namespace:
            self._refuse('it calls other ranks')
        if torch.Tag.nondeterministic_seeded in func.tags:
            self._refuse('it draws random numbers')
        if func._schema.name in _LOOKS_FOR_TOKENS and self._is_unknown_token(args[1]):
            self._refuse('it looks for certain tokens')
        return func(*args, **kwargs or {})

    def _is_unknown_token(self, sought: Any) -> bool:
        sought = torch.as_tensor(sought)
        return not sought.is_floating_point() and bool((sought >= self._vocabulary).any())


class Sandbox:
    """A context manager, inside which `trainer` may be used. It has `model` in place of every model."""

    def __init__(self, trainer: Any, model: torch.nn.Module, vocabulary: int) -> None:
        from swift.metrics import MeanMetric
        self._refusal: Optional[str] = None
        self._operations = _Operations(vocabulary, self._refuse)
        self._means: Dict[str, Any] = defaultdict(lambda: MeanMetric(nan_value=None, device=_CPU))
        self._lists: Dict[str, List[float]] = defaultdict(list)
        self.trainer = object.__new__(type(trainer))
        for name, value in vars(trainer).items():
            if not _only_wraps_the_method(value, getattr(type(trainer), name, None)):
                vars(self.trainer)[name] = copy.deepcopy(value) if _is_plain(value) else _Hidden(name, self._refuse)
        vars(self.trainer).update(
            args=_Shadow(trainer.args, self._refuse, device=_CPU, torch_empty_cache_steps=None),
            accelerator=self._accelerator(trainer.accelerator),
            template=copy.copy(trainer.template),
            model=model,
            model_wrapped=model,
            ref_model=None if getattr(trainer, 'ref_model', None) is None else model,
            model_meta=trainer.model_meta,
            model_info=model.model_info,
            label_smoother=trainer.label_smoother,
            optimizer=None,
            is_deepspeed_enabled=False,
            ref_adapter_name=None,
            current_gradient_accumulation_steps=1,
            custom_metrics={'train': self._means},
            _stored_metrics={'train': self._lists})

    def _accelerator(self, real: object) -> _Shadow:

        def as_it_is(value: Any, **options: Any) -> Any:
            return value

        def backward(loss: torch.Tensor, **options: Any) -> None:
            loss.backward()

        alone = dict.fromkeys(('unwrap_model', 'gather', 'gather_for_metrics'), as_it_is)
        state = _Shadow(getattr(real, 'state'), self._refuse)
        return _Shadow(real, self._refuse, device=_CPU, backward=backward, state=state, **alone)

    def _refuse(self, reason: str) -> NoReturn:
        self._refusal = reason  # The loss may catch the error.
        raise RuntimeError(reason)

    def __enter__(self) -> 'Sandbox':
        self._own_values = self._values_of_the_copies()
        self._globals = [(vars(module), dict(vars(module))) for module in loss_modules()]
        self._generators = random.getstate(), np.random.get_state()
        self._operations.__enter__()
        return self

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        self._operations.__exit__(kind, error, trace)
        if self._restore_generators():
            self._refusal = 'it draws random numbers'
        if self._restore_globals() or self._values_of_the_copies() != self._own_values:
            self._refusal = self._refusal or 'it keeps values from one batch to the next'
        if self._refusal and error is None:
            raise RuntimeError(self._refusal)

    def _values_of_the_copies(self) -> List[Tuple[str, object]]:
        owners = (self.trainer, self.trainer.template)
        return [(name, copy.deepcopy(value) if _is_plain(value) else id(value)) for owner in owners
                for name, value in vars(owner).items() if name not in ('custom_metrics', '_stored_metrics')]

    def _restore_globals(self) -> bool:
        """Says whether any had changed."""
        changed = [(now, name, value) for now, before in self._globals for name, value in before.items()
                   if now.get(name) is not value]
        for now, name, value in changed:
            now[name] = value
        return bool(changed)

    def _restore_generators(self) -> bool:
        """Says whether any had drawn a number."""
        pythons, numpys = self._generators
        if random.getstate() == pythons and all(map(np.array_equal, np.random.get_state(), numpys)):
            return False
        random.setstate(pythons)
        np.random.set_state(numpys)
        return True

    def logged(self) -> Dict[str, torch.Tensor]:
        means = {name: [mean.state / max(mean.count, 1)] for name, mean in self._means.items()}
        return {f'logged {name}': torch.tensor(values) for name, values in {**means, **self._lists}.items()}


def _only_wraps_the_method(value: Any, method: Any) -> bool:
    """As the diagnostics' own wrappers do, which would lead back to the real trainer."""
    if not (inspect.isfunction(value) and inspect.isfunction(method)):
        return False
    inner = inspect.unwrap(value)
    return inspect.unwrap(getattr(inner, '__func__', inner)) is inspect.unwrap(method)
