# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Attention whose backward pass can be redone on another kernel.

Note [One node for every kernel]
Kernels save different tensors, and non-reentrant checkpointing fails if a recompute saves others than the forward did.
So this node always saves the inputs and an empty token, and the kernel's own graph hangs on the token's storage.
That graph lives exactly as long as a saved tensor would: checkpointing drops it, and the recompute brings a new one.
Where it is missing, or may be a failed cuDNN's, backward runs attention again from the inputs.
"""
import torch
from contextlib import nullcontext
from torch.autograd.graph import disable_saved_tensors_hooks, saved_tensors_hooks
from typing import Any, Dict, Optional, Tuple

from .sdpa_call import SdpaCall


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _saving_is_hooked() -> bool:
    try:
        with disable_saved_tensors_hooks('probe'):
            return False
    except RuntimeError:
        return True


class _KernelGraph:

    def __init__(self, guard: Any, call: SdpaCall, hooked: bool, attached: bool = False) -> None:
        self.built_off_cudnn = guard.off_cudnn
        with torch.enable_grad(), saved_tensors_hooks(torch.Tensor.detach, lambda t: t) if hooked else nullcontext():
            self.inputs = [
                (t.view_as(t) if attached else t.detach().requires_grad_()) if t is not None and t.requires_grad else t
                for t in call[:4]
            ]
            self.output = guard.sdpa(*self.inputs, **call.options)

    def gradients(self, grad_output: torch.Tensor) -> Tuple[Optional[torch.Tensor], ...]:
        wanted = {i: t for i, t in enumerate(self.inputs) if t is not None and t.requires_grad}
        grads = torch.autograd.grad(self.output, list(wanted.values()), grad_output, True, torch.is_grad_enabled())
        return tuple(map(dict(zip(wanted, grads)).get, range(4)))


class RedoableSdpa(torch.autograd.Function):

    @staticmethod
    def forward(ctx: Any, guard: Any, options: Dict[str, Any], *tensors: Any) -> torch.Tensor:
        call, recomputing = SdpaCall._make((*tensors, options)), in_backward()
        hooked = recomputing or _saving_is_hooked()
        graph = guard.run(call, 'recompute' if recomputing else 'forward', lambda: _KernelGraph(guard, call, hooked))
        token: Any = torch.empty(0, device='cpu')
        if recomputing or not hooked:  # Hooks mean checkpointing or offloading: the inputs must be free to go.
            token.untyped_storage().graph = graph
        ctx.guard, ctx.options = guard, options
        ctx.save_for_backward(token, *tensors)
        return graph.output.detach()

    @staticmethod
    def backward(ctx: Any, grad_output: torch.Tensor) -> Tuple[Optional[torch.Tensor], ...]:
        token, *tensors = ctx.saved_tensors
        guard, call, second_order = ctx.guard, SdpaCall._make((*tensors, ctx.options)), torch.is_grad_enabled()

        def gradients() -> Tuple[Optional[torch.Tensor], ...]:
            graph = getattr(token.untyped_storage(), 'graph', None)
            if graph is None or graph.built_off_cudnn != guard.off_cudnn or second_order:
                graph = _KernelGraph(guard, call, hooked=True, attached=second_order)
            return graph.gradients(grad_output)

        return (None, None, *guard.run(call, 'backward', gradients))
