# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Redoes an attention call on another kernel when cuDNN fails in it. Needs torch alone."""
import torch
import torch.nn.functional as F
from contextlib import ExitStack, contextmanager, nullcontext
from torch.backends import cuda
from torch.overrides import has_torch_function
from typing import Any, Callable, Iterator, List, Optional, TypeVar

from ._long_rows import LongShapes, cut_back, filled_up, repays_the_guard
from ._schema import Fallback
from ._sdpa_triage import Triage
from ._signals import let_signals_through
from .device import device_memory, revive
from .plan_budget import PlanBudget
from .sdpa_autograd import RedoableSdpa, in_backward
from .sdpa_call import SdpaCall, is_cudnn_error

_Result = TypeVar('_Result')
_OFF_BY_DEFAULT = ('dropout_p', 'is_causal')


class SdpaGuard:
    """A context manager. It retries the call, never the step, so no collective and no gradient is repeated."""

    def __init__(self, use_cudnn: bool = True) -> None:
        self.off_cudnn = self._settled = not use_cudnn
        self.allows_cudnn: Callable[[SdpaCall], bool] = lambda call: True  # feature: prevention
        self.on_fallback: List[Callable[[Fallback], object]] = []
        self._long_shapes: Optional[LongShapes] = None  # feature: prevention

    def _follow(self, budget: PlanBudget) -> None:  # feature: prevention
        """Once entered. From now on cuDNN gets what the budget allows and long rows, but nothing small."""
        self.allows_cudnn = lambda call: repays_the_guard(call) and budget.allows(call)
        self._long_shapes, self._triage.is_choosy = LongShapes(), True

    def __enter__(self) -> 'SdpaGuard':
        self.sdpa: Callable[..., torch.Tensor] = F.scaled_dot_product_attention
        self._triage = Triage(self.sdpa)
        self._wrapper, self._stack = self._triage.wrapper(self._examine), ExitStack()
        self._stack.enter_context(_causal_bias_accepting(self.sdpa, self._wrapper))
        self._cudnn_was_enabled = cuda.cudnn_sdp_enabled()
        _swap(self.sdpa, self._wrapper)
        self.end_batch()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._triage.is_active = False  # Whoever wrapped the wrapper in the meantime keeps calling it.
        _swap(self._wrapper, self.sdpa)
        self._stack.close()
        if self.off_cudnn:
            cuda.enable_cudnn_sdp(self._cudnn_was_enabled)

    def end_batch(self) -> None:
        """Call when no backward is pending: only then may calls change route. See Note [One node for every kernel]."""
        self._triage.look_again()
        if self.off_cudnn:
            self._settled = True
            cuda.enable_cudnn_sdp(False)

    @contextmanager
    def _out_of_sight(self) -> Iterator[None]:
        """A `__torch_function__` knows attention by `func is F.scaled_dot_product_attention`."""
        was_ours = _swap(self._wrapper, self.sdpa)
        try:
            yield
        finally:
            if was_ours:
                _swap(self.sdpa, self._wrapper)

    def _examine(self, call: SdpaCall) -> torch.Tensor:
        with self._out_of_sight() if has_torch_function(call._tensors) else nullcontext():
            if _is_ordinary(call):
                return self._attend(call.portable())
            given = {name: value for name, value in call.options.items() if value or name not in _OFF_BY_DEFAULT}
            return self.sdpa(*call._tensors, **given)

    def _attend(self, call: SdpaCall) -> torch.Tensor:
        # No other kernel could redo cuDNN's dropout mask in backward, so dropout never goes there.
        if self._settled or call.options['dropout_p'] or not self._triage.would_use_cudnn(call):
            return self._attend_elsewhere(call)
        if not self.allows_cudnn(call):  # feature: prevention
            length = None if self._long_shapes is None else self._long_shapes.length_for(call)
            if length is None:
                self._triage.note_refusal(call)
                return self._attend_elsewhere(call)
            return cut_back(self._attend_on_cudnn(filled_up(call, length)), call.query.shape[2])
        return self._attend_on_cudnn(call)

    def _attend_elsewhere(self, call: SdpaCall) -> torch.Tensor:
        return call.without_cudnn(lambda: self.sdpa(*call._tensors, **call.options))

    def _attend_on_cudnn(self, call: SdpaCall) -> torch.Tensor:
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in call._tensors):
            return RedoableSdpa.apply(self, call.options, *call._tensors)
        stage = 'recompute' if in_backward() else 'forward'
        return self.run(call, stage, lambda: self.sdpa(*call._tensors, **call.options))

    def run(self, call: SdpaCall, stage: str, work: Callable[[], _Result]) -> _Result:
        """Runs `work`, and once more on another kernel if cuDNN fails in it."""
        if self.off_cudnn:
            return call.without_cudnn(work)
        try:
            return call._with_cudnn(work)
        except RuntimeError as error:
            let_signals_through(error)
            if not is_cudnn_error(error):
                raise
            return self._redo(call, stage, work, error)

    def _redo(self, call: SdpaCall, stage: str, work: Callable[[], _Result], error: RuntimeError) -> _Result:
        self.off_cudnn = True
        memory = device_memory(call.query.device)  # feature: incidents
        try:
            if not revive(call.query.device):
                raise RuntimeError('the CUDA context is dead, so only a restart can help')
            kernel, result = call.on_next_kernel(work)
        except RuntimeError as reason:
            let_signals_through(reason)
            raise RuntimeError(f'cuDNN attention failed and {reason}. The first error: {error}') from error
        shape, mask = list(call.query.shape), None if call.mask is None else list(call.mask.shape)
        # without incidents: fallback = Fallback(stage=stage, kernel=kernel, error=str(error), shape=shape, mask=mask)
        fallback = Fallback(stage=stage, kernel=kernel, error=str(error), memory=memory, shape=shape, mask=mask)
        for listener in self.on_fallback:
            listener(fallback)
        return result


def _is_ordinary(call: SdpaCall) -> bool:
    """Tensor subclasses, nested tensors and functorch transforms have their own ways through autograd."""
    plain = all(t is None or type(t) in (torch.Tensor, torch.nn.Parameter) for t in call._tensors)
    return plain and not call.query.is_nested and not torch._C._are_functorch_transforms_active()


def _swap(old: Callable, new: Callable) -> bool:
    """Only if `old` is still there: others wrap this function too."""
    if F.scaled_dot_product_attention is not old:
        return False
    setattr(F, 'scaled_dot_product_attention', new)
    return True


@contextmanager
def _causal_bias_accepting(sdpa: Callable, wrapper: Callable) -> Iterator[None]:
    """Called through a reference from before the guard, attention would take a `CausalBias` for a tensor of numbers."""
    from torch.nn.attention.bias import CausalBias
    original = vars(CausalBias)['__torch_function__']

    def torch_function(cls: type, func: Callable, *args: Any, **kwargs: Any) -> Any:
        is_hidden = func is sdpa and F.scaled_dot_product_attention is wrapper
        return original.__func__(cls, wrapper if is_hidden else func, *args, **kwargs)

    setattr(CausalBias, '__torch_function__', classmethod(torch_function))
    try:
        yield
    finally:
        setattr(CausalBias, '__torch_function__', original)
