# Copyright (c) ModelScope Contributors. All rights reserved.
import os
import sys
import torch
import torch.nn.functional as F
import unittest
from contextlib import nullcontext
from transformers import AutoModelForCausalLM, Qwen3Config
from unittest import mock

from swift.diagnostics.causal_mask import exact_model_types, without_redundant_masks
from swift.diagnostics.plan_budget import MAX_SHAPES, PlanBudget
from swift.diagnostics.sdpa_call import SdpaCall

sys.path.append(os.path.dirname(__file__))
from test_diagnostics_fallback import TrainingTestCase  # noqa: E402 isort:skip


def admitted(lengths):
    budget, answers = PlanBudget(), []
    for length in lengths:
        x = torch.empty(1, 1, length, 8)
        answers.append(budget.allows(SdpaCall(x, x, x, None, {'is_causal': True})))
        budget.end_batch()
    return [length for length, allowed in zip(lengths, answers) if allowed]


def train_step(mask, drop):
    """The loss, the gradients, and whether attention got a mask."""
    torch.manual_seed(0)
    sizes = dict(vocab_size=32, hidden_size=32, intermediate_size=32, num_attention_heads=2, num_key_value_heads=1)
    config = Qwen3Config(num_hidden_layers=1, use_cache=False, **sizes)
    model, tokens = AutoModelForCausalLM.from_config(config, attn_implementation='sdpa'), torch.randint(32, mask.shape)
    with mock.patch.object(F, 'scaled_dot_product_attention', wraps=F.scaled_dot_product_attention) as sdpa:
        with without_redundant_masks(exact_model_types(model)) if drop else nullcontext():
            loss = model(tokens, mask, labels=tokens.masked_fill(mask == 0, -100)).loss
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))], sdpa.call_args.kwargs['attn_mask'] is not None


class TestPreventionInTraining(TrainingTestCase):

    def masks(self, *flags, **variables):
        with mock.patch.object(F, 'scaled_dot_product_attention', wraps=F.scaled_dot_product_attention) as sdpa:
            logs = self.train(*flags, **variables)
        masks = [call.args[3] if len(call.args) > 3 else call.kwargs['attn_mask'] for call in sdpa.call_args_list]
        return logs, {mask is not None for mask in masks}

    def test_sft_learns_the_same_without_the_mask(self):
        (expected, was_masked), (logs, masked) = self.masks(SWIFT_DIAGNOSTICS='0'), self.masks()
        self.assert_same_training(logs, expected)
        self.assertEqual((was_masked, masked), ({True}, {False}))

    def test_what_is_not_listed_keeps_it(self):
        self.assertEqual(self.masks('--optim', 'sgd')[1], {True})


class TestPrevention(unittest.TestCase):

    def test_changing_shapes_are_bounded(self):
        self.assertEqual(len(set(admitted([1 + i // 5 for i in range(1000)]))), MAX_SHAPES)

    def test_a_fixed_shape_keeps_cudnn(self):
        self.assertEqual(admitted([100] * 200), [100] * 200)

    def test_right_padding_is_exact_without_the_mask(self):
        mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
        (expected, was_masked), (actual, masked) = train_step(mask, drop=False), train_step(mask, drop=True)
        torch.testing.assert_close(actual, expected)
        self.assertEqual((was_masked, masked), (True, False))

    def test_left_padding_and_holes_keep_the_mask(self):
        for row in ([0, 0, 1, 1, 1], [1, 0, 1, 1, 0]):
            self.assertTrue(train_step(torch.tensor([[1] * 5, row]), drop=True)[1])


if __name__ == '__main__':
    unittest.main()
