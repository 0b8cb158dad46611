# Copyright (c) ModelScope Contributors. All rights reserved.
import json
import os
import sys
import unittest

sys.path.append(os.path.dirname(__file__))
from test_diagnostics_fallback import TrainingTestCase  # noqa: E402 isort:skip


class TestPaddingFreeInTraining(TrainingTestCase):

    def setUp(self):
        super().setUp()
        rows = [{'query': 'a', 'response': 'bcd' * size, 'channel': str(size % 2)} for size in (1, 90, 20, 21, 40, 3)]
        (self.folder / 'rows.jsonl').write_text('\n'.join(map(json.dumps, rows)))

    def test_batches_with_much_padding_run_as_one_row_and_learn_the_same(self):
        flags = ('--enable_channel_loss', 'true')
        expected, logs = self.train(*flags, SWIFT_DIAGNOSTICS='0'), self.train(*flags)
        self.assert_same_training(logs, expected)
        self.assertEqual([line['step_padding_ratio'] == 0 for line in logs], [True, False, True])
        for line, padded in zip(logs, expected):
            self.assertAlmostEqual(line['loss_0'], padded['loss_0'], places=4)

    def test_the_switch_and_neftune_keep_the_padding(self):
        for logs in (self.train(SWIFT_PADDING_FREE='0'), self.train('--neftune_noise_alpha', '5')):
            self.assertTrue(all(line['step_padding_ratio'] > 0 for line in logs))


if __name__ == '__main__':
    unittest.main()
