# Copyright (c) ModelScope Contributors. All rights reserved.
import json
import os
import sys
import tempfile
import torch
import unittest

from swift.diagnostics.batches import sequence_hash, split_batch
from swift.diagnostics.records import RecordWriter
from swift.diagnostics.step_metric import StepMetric

sys.path.append(os.path.dirname(__file__))
from test_diagnostics_fallback import TrainingTestCase  # noqa: E402 isort:skip


class TestStatisticsInTraining(TrainingTestCase):

    def test_the_log_and_the_records_have_each_steps_lengths(self):
        logs = self.train()
        batches = [record for record in self.read('diagnostics/rank0.jsonl') if record['kind'] == 'batch']
        first = batches[0]['lengths'][0]
        self.assertEqual([length - first for batch in batches for length in batch['lengths']], list(range(6)))
        self.assertEqual([line['step_tokens'] for line in logs], [sum(batch['lengths']) for batch in batches])

    def test_every_stage_of_a_step_is_timed(self):
        self.train(*'--split_dataset_ratio 0.2 --eval_strategy steps --save_strategy steps --save_steps 1'.split())
        last = [record for record in self.read('diagnostics/rank0.jsonl') if record['kind'] == 'step'][-1]
        self.assertEqual([key for key in last if key.endswith('_s') and not last[key]], [])


class TestStatistics(unittest.TestCase):

    def test_every_layout_gives_the_same_sequences(self):
        layouts = {
            'right': dict(input_ids=[[5, 6, 7], [8, 9, 0]], attention_mask=[[1, 1, 1], [1, 1, 0]]),
            'left': dict(input_ids=[[5, 6, 7], [0, 8, 9]], attention_mask=[[1, 1, 1], [0, 1, 1]]),
            'packed': dict(input_ids=[[5, 6, 7, 8, 9]], position_ids=[[0, 1, 2, 0, 1]]),
        }
        for name, inputs in layouts.items():
            batch = split_batch({key: torch.tensor(value) for key, value in inputs.items()}, name == 'packed')
            hashes = list(map(sequence_hash, batch.sequences))
            self.assertEqual(hashes, [sequence_hash([5, 6, 7]), sequence_hash([8, 9])], name)

    def test_keys_cover_the_steps_since_the_last_log(self):
        metric, common = StepMetric(), dict(sequences=2, new_shapes=1, fallbacks=0, data_s=0.5, sync_s=0.)
        metric.update(dict(common, tokens=30, padded=40, len_max=20, compute_s=1.))
        metric.update(dict(common, tokens=90, padded=120, len_max=60, compute_s=2.))
        expected = dict(tokens=60, len_mean=30, len_max=60, padding_ratio=0.25, new_shapes=2, sdpa_fallbacks=0)
        self.assertEqual(metric.compute(), {**expected, 'time(s)': 2})
        metric.reset()
        self.assertEqual(metric.compute(), {})

    def test_a_resume_keeps_the_records(self):
        with tempfile.TemporaryDirectory() as folder:
            for step in (1, 2):
                records = RecordWriter()
                records.open(folder, rank=3)
                records.write('step', step=step)
                records.close()
            with open(os.path.join(folder, 'diagnostics', 'rank3.jsonl')) as file:
                self.assertEqual([json.loads(line)['step'] for line in file if line.strip()], [1, 2])

    def test_an_unwritable_folder_costs_one_warning(self):
        records = RecordWriter()
        with self.assertLogs('swift.diagnostics.rank') as logs:
            records.open(os.devnull, rank=0)
            records.write('step', step=1)
        self.assertEqual(len(logs.output), 1)


if __name__ == '__main__':
    unittest.main()
