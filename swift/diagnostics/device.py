# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""What can be asked of the device, even just after it has failed."""
import torch
from typing import Any, Dict

from ._signals import tolerating


def device_memory(device: torch.device) -> Dict[str, int]:  # feature: incidents
    """In MiB; empty where the device cannot say. `outside` is all that torch's allocator does not hold."""
    backend: Any = getattr(torch, device.type, None)
    if not hasattr(backend, 'mem_get_info'):
        return {}
    with tolerating(AttributeError, RuntimeError):
        free, total = backend.mem_get_info(device)
        allocated, reserved = backend.memory_allocated(device), backend.memory_reserved(device)
        sizes = {'allocated': allocated, 'reserved': reserved, 'outside': total - free - reserved, 'free': free}
        return {name: size >> 20 for name, size in sizes.items()}
    return {}


def revive(device: torch.device) -> bool:
    """Gives cached memory back to the driver, and says whether the device still runs kernels."""
    for _ in range(2):  # The first try may only collect an error that cuDNN left behind.
        with tolerating(RuntimeError):
            torch.cuda.empty_cache()
            return torch.ones(1, device=device).sum().item() == 1
    return False
