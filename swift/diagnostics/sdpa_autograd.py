# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Attention whose backward pass can be redone on another kernel.

Note [One node for every kernel]
Kernels save different tensors, and non-reentrant checkpointing fails if a recompute saves others than the forward did.
So this node saves the inputs and an empty token, and the kernel's own graph hangs on the token's storage.
That graph lives exactly as long as a saved tensor would: checkpointing drops it, and the recompute brings a new one.
Where it is missing, or may be a failed cuDNN's, backward runs attention again from the inputs.

Offloading has no recompute to bring a graph, and no objection to other tensors. There the node saves what the kernel
saved, and keeps the graph without them.
"""
import torch
from contextlib import nullcontext
from enum import Enum, auto
from torch.autograd.graph import disable_saved_tensors_hooks, get_gradient_edge, saved_tensors_hooks
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

from ._signals import tolerating
from .sdpa_call import SdpaCall

_Tensors = Tuple[Optional[torch.Tensor], ...]
_top_hooks = getattr(torch._C._autograd, '_top_saved_tensors_default_hooks', None)  # from torch 2.8


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class _Saving(Enum):
    """What becomes of a tensor that is saved for backward."""
    KEPT = auto()
    RECOMPUTED = auto()
    OFFLOADED = auto()

    @classmethod
    def now(cls) -> '_Saving':
        if _top_hooks is None:
            with tolerating(RuntimeError), disable_saved_tensors_hooks('There are hooks.'):
                return cls.KEPT
            return cls.RECOMPUTED  # This is right for any hooks, at the price of running attention again.
        hooks = _top_hooks(False)
        if hooks is None:
            return cls.KEPT
        pack, _ = hooks
        return cls.RECOMPUTED if 'checkpoint' in str(getattr(pack, '__module__', '')) else cls.OFFLOADED


def _gradients(output: Any, inputs: Sequence[Any], grad_output: torch.Tensor) -> _Tensors:
    """One for each of `inputs`, where None stands for an input that needs none."""
    wanted = [each for each in inputs if each is not None]
    found = iter(
        torch.autograd.grad([output], wanted, [grad_output], retain_graph=True, create_graph=torch.is_grad_enabled()))
    return tuple(None if each is None else next(found) for each in inputs)


def _needs_gradient(tensor: Optional[torch.Tensor]) -> bool:
    return tensor is not None and tensor.requires_grad


class _KernelGraph:
    """The kernel's own graph, with its tensors, out of sight of any hooks."""

    def __init__(self, sdpa: Callable, call: SdpaCall, hooked: bool, differentiable: bool = False) -> None:

        def own_copy(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.view_as(tensor) if differentiable else tensor.detach().requires_grad_()

        with torch.enable_grad(), saved_tensors_hooks(torch.Tensor.detach, lambda t: t) if hooked else nullcontext():
            self._inputs = [own_copy(t) if _needs_gradient(t) else t for t in call._tensors]
            self.output = sdpa(*self._inputs, **call.options)

    def gradients(self, grad_output: torch.Tensor) -> _Tensors:
        return _gradients(self.output, [t if _needs_gradient(t) else None for t in self._inputs], grad_output)


class _EmptyGraph:
    """The kernel's own graph, which holds places in a list where it would hold tensors."""

    @classmethod
    def build(cls, sdpa: Callable, call: SdpaCall) -> Tuple['_EmptyGraph', torch.Tensor, _Tensors]:
        """Also gives the output, and the tensors to bring back for `gradients`. Those of the call come first."""
        places: List[Any] = list(call._tensors)

        def place_of(tensor: torch.Tensor) -> int:
            for place, known in enumerate(places):
                if known is not None and _layout(known) == _layout(tensor):
                    return place
            places.append(tensor.detach())
            return len(places) - 1

        with torch.enable_grad(), saved_tensors_hooks(place_of, places.__getitem__):
            inputs = [t.view_as(t) if _needs_gradient(t) else t for t in call._tensors]
            output = sdpa(*inputs, **call.options)
            edges = [get_gradient_edge(t) if _needs_gradient(t) else None for t in inputs]
            graph = cls(places, edges, get_gradient_edge(output))
        tensors = tuple(places)
        places.clear()
        return graph, output.detach(), tensors

    def __init__(self, places: List[Any], inputs: Sequence[Any], output: Any) -> None:
        self._places, self._inputs, self._output = places, inputs, output

    def gradients(self, grad_output: torch.Tensor, tensors: _Tensors) -> _Tensors:
        self._places.extend(tensors)
        try:
            return _gradients(self._output, self._inputs, grad_output)
        finally:
            self._places.clear()


def _layout(tensor: torch.Tensor) -> Tuple[object, ...]:
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class RedoableSdpa(torch.autograd.Function):

    @staticmethod
    def forward(ctx: Any, guard: Any, options: Dict[str, Any], *tensors: Any) -> torch.Tensor:
        call, saving, recomputing = SdpaCall._make((*tensors, options)), _Saving.now(), in_backward()
        stage = 'recompute' if recomputing else 'forward'
        ctx.guard, ctx.options, ctx.empty_graph = guard, options, None
        if saving is _Saving.OFFLOADED:
            ctx.empty_graph, output, saved = guard.run(call, stage, lambda: _EmptyGraph.build(guard.sdpa, call))
            ctx.built_off_cudnn = guard.off_cudnn
            ctx.save_for_backward(*saved)
            return output
        graph = guard.run(call, stage, lambda: _KernelGraph(guard.sdpa, call, hooked=saving is _Saving.RECOMPUTED))
        token: Any = torch.empty(0, device='cpu')
        if recomputing or saving is _Saving.KEPT:  # Otherwise the inputs must be free to go.
            token.untyped_storage().kernel = graph, guard.off_cudnn
        ctx.save_for_backward(*tensors, token)
        return graph.output.detach()

    @staticmethod
    def backward(ctx: Any, grad_output: torch.Tensor) -> _Tensors:
        guard, saved, second_order = ctx.guard, ctx.saved_tensors, torch.is_grad_enabled()
        query, key, value, mask, *others = saved
        call = SdpaCall(query, key, value, mask, ctx.options)
        if ctx.empty_graph is not None:
            graph, built_off_cudnn, needs = ctx.empty_graph, ctx.built_off_cudnn, [saved]
        else:
            graph, built_off_cudnn = getattr(others[0].untyped_storage(), 'kernel', (None, None))
            needs = []

        def gradients() -> _Tensors:
            if graph is not None and built_off_cudnn == guard.off_cudnn and not second_order:
                return graph.gradients(grad_output, *needs)
            return _KernelGraph(guard.sdpa, call, hooked=True, differentiable=second_order).gradients(grad_output)

        return (None, None, *guard.run(call, 'backward', gradients))
