# Copyright (c) ModelScope Contributors. All rights reserved.
import itertools
import json
import os
import tempfile
import tokenizers
import torch
import torch.nn.functional as F
import transformers
import unittest
from pathlib import Path
from torch.utils.checkpoint import checkpoint
from unittest import mock

from swift.diagnostics.sdpa_guard import SdpaGuard
from swift.pipelines import sft_main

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


def save_tiny_model(folder):
    """A random Qwen3 with one token for each byte."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.add_special_tokens(['<|endoftext|>', '<|im_start|>', '<|im_end|>'])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token='<|endoftext|>', eos_token='<|im_end|>').save_pretrained(folder)
    sizes = dict(vocab_size=272, hidden_size=32, intermediate_size=32, num_attention_heads=2, num_key_value_heads=1)
    torch.manual_seed(0)
    transformers.Qwen3ForCausalLM(transformers.Qwen3Config(num_hidden_layers=1, **sizes)).save_pretrained(folder)


class TrainingTestCase(unittest.TestCase):
    """Runs `swift sft` on the CPU: three steps of two rows, each row one token longer than the one before."""
    FLAGS = ('--model_type qwen3 --template qwen3 --tuner_type full --torch_dtype float32 --fp16 false --bf16 false '
             '--use_cpu true --use_hf true --check_model false --attn_impl sdpa --report_to none --logging_steps 1 '
             '--save_strategy no --add_version false --dataloader_num_workers 0 --gradient_accumulation_steps 1 '
             '--per_device_train_batch_size 2 --max_steps 3 --dataset_shuffle false --train_dataloader_shuffle false')

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        save_tiny_model(self.folder / 'model')
        rows = [json.dumps({'query': 'a', 'response': 'b' * size}) for size in range(1, 7)]
        (self.folder / 'rows.jsonl').write_text('\n'.join(rows))

    def train(self, *flags, **variables):
        """Gives the logged steps."""
        self.output = Path(tempfile.mkdtemp(dir=self.folder))
        paths = ['--model', self.folder / 'model', '--dataset', self.folder / 'rows.jsonl', '--output_dir', self.output]
        os.environ.update(variables)  # Not `mock.patch.dict`: `datasets` replaces the object that it would restore.
        try:
            sft_main([*self.FLAGS.split(), *map(str, paths), *flags])
        finally:
            for name in variables:
                del os.environ[name]
        return [line for line in self.read('logging.jsonl') if 'loss' in line]

    def read(self, name):
        return [json.loads(line) for line in (self.output / name).read_text().split('\n')[:-1] if line]

    def assert_same_training(self, logs, expected):
        values = [[line[key] for line in each for key in ('loss', 'grad_norm')] for each in (logs, expected)]
        torch.testing.assert_close(*map(torch.tensor, values), rtol=1e-4, atol=0)


class TestFallbackInTraining(TrainingTestCase):

    def test_training_survives_and_learns_the_same(self):
        expected = self.train(SWIFT_DIAGNOSTICS='0')
        with failing_cudnn('backward'), self.assertLogs('swift.diagnostics.rank') as logs:
            self.assert_same_training(self.train(), expected)
        self.assertEqual(len(logs.output), 1)
        self.assertIn('recovered', logs.output[0])

    def test_switched_off_it_does_not(self):
        with failing_cudnn('backward'):
            self.assertRaisesRegex(RuntimeError, 'mha_graph', self.train, SWIFT_DIAGNOSTICS='0')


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
