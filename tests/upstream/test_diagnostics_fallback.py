# Copyright (c) ModelScope Contributors. All rights reserved.
import itertools
import torch
import torch.nn.functional as F
import unittest
from torch.utils.checkpoint import checkpoint
from unittest import mock

from swift.diagnostics.sdpa_guard import SdpaGuard

CUDNN_ERROR = 'Expected mha_graph.execute(handle, variant_pack, workspace_ptr.get()).is_good() to be true'
real_sdpa = F.scaled_dot_product_attention


def failing_cudnn(stage, message=CUDNN_ERROR):
    """Simulates on the CPU a cuDNN that fails in that stage of every call."""

    def fail(*args):
        raise RuntimeError(message)

    def sdpa(*args, **kwargs):
        output = real_sdpa(*args, **kwargs)
        if torch.backends.cuda.cudnn_sdp_enabled():
            if stage == ('forward' if torch._C._current_graph_task_id() == -1 else 'recompute'):
                fail()
            if stage == 'backward' and output.requires_grad:
                output.register_hook(fail)
        return output

    return mock.patch.object(F, 'scaled_dot_product_attention', sdpa)


def gradient(reentrant):

    def layer(x):
        return F.scaled_dot_product_attention(x, 2 * x, x.sin(), is_causal=True).square()

    x = torch.randn(2, 2, 6, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    (layer(x) if reentrant is None else checkpoint(layer, x, use_reentrant=reentrant)).sum().backward()
    return x.grad


class TestSdpaGuard(unittest.TestCase):

    def test_recovers_once_with_equal_gradients(self):
        for stage, reentrant in itertools.product(['forward', 'recompute', 'backward'], [None, True, False]):
            if (stage, reentrant) == ('recompute', None):
                continue
            expected, events = gradient(reentrant), []
            with self.subTest(stage=stage, reentrant=reentrant), failing_cudnn(stage), SdpaGuard() as guard:
                guard.on_fallback.append(events.append)
                for _ in range(2):
                    torch.testing.assert_close(gradient(reentrant), expected)
                    guard.end_batch()
                self.assertEqual([event['stage'] for event in events], [stage])

    def test_other_errors_pass_through(self):
        with failing_cudnn('forward', 'shapes differ'), SdpaGuard():
            self.assertRaisesRegex(RuntimeError, '^shapes differ$', gradient, None)

    def test_leaves_torch_as_it_was(self):
        with SdpaGuard(use_cudnn=False):
            self.assertFalse(torch.backends.cuda.cudnn_sdp_enabled())
        self.assertTrue(torch.backends.cuda.cudnn_sdp_enabled())
        self.assertIs(F.scaled_dot_product_attention, real_sdpa)


if __name__ == '__main__':
    unittest.main()
