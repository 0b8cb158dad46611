# Copyright (c) ModelScope Contributors. All rights reserved.
import os
import sys
import time
import torch
import unittest
from unittest import mock

from swift.diagnostics.batches import split_batch
from swift.trainers import Seq2SeqTrainer

sys.path.append(os.path.dirname(__file__))
from test_diagnostics_fallback import TrainingTestCase, failing_cudnn  # noqa: E402 isort:skip


class TestStatisticsInTraining(TrainingTestCase):

    def test_the_keys_cover_the_steps_since_the_last_log(self):
        with failing_cudnn('backward'):
            first, last = self.train('--logging_steps', '3')
        n = first['step_len_max']  # The six rows have n - 1 to n + 4 tokens.
        keys = ('step_tokens', 'step_len_mean', 'step_len_max', 'step_new_shapes', 'step_sdpa_fallbacks')
        self.assertEqual([first[key] for key in keys], [2 * n - 1, n - 0.5, n, 1, 1])
        self.assertEqual([last[key] for key in keys], [2 * n + 5, n + 2.5, n + 4, 2, 0])
        self.assertAlmostEqual(last['step_padding_ratio'], 2 / (4 * n + 12))

    def test_the_time_leaves_out_saving(self):
        clock, saves = time.perf_counter, mock.Mock()
        with mock.patch.object(Seq2SeqTrainer, '_save_checkpoint', lambda *args, **kwargs: saves()):
            with mock.patch.object(time, 'perf_counter', lambda: clock() + 100 * saves.call_count):
                logs = self.train('--save_strategy', 'steps', '--save_steps', '1')
        self.assertEqual((saves.call_count, [0 < line['step_time(s)'] < 100 for line in logs]), (3, [True] * 3))

    def test_switched_off_there_are_no_keys(self):
        self.assertNotIn('step_time(s)', self.train(SWIFT_STEP_STATS='0')[0])


class TestSplitBatch(unittest.TestCase):

    def test_every_layout_gives_the_same_sequences(self):
        layouts = {
            'right': dict(input_ids=[[5, 6, 7], [8, 9, 0]], attention_mask=[[1, 1, 1], [1, 1, 0]]),
            'left': dict(input_ids=[[5, 6, 7], [0, 8, 9]], attention_mask=[[1, 1, 1], [0, 1, 1]]),
            'packed': dict(input_ids=[[5, 6, 7, 8, 9]], position_ids=[[0, 1, 2, 0, 1]]),
        }
        for name, inputs in layouts.items():
            batch = split_batch({key: torch.tensor(value) for key, value in inputs.items()}, name == 'packed')
            self.assertEqual([sequence.tolist() for sequence in batch.sequences], [[5, 6, 7], [8, 9]], name)


if __name__ == '__main__':
    unittest.main()
