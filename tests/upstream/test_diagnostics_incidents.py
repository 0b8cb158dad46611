# Copyright (c) ModelScope Contributors. All rights reserved.
import json
import os
import tempfile
import time
import torch
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from swift.diagnostics.batches import sequence_hash
from swift.diagnostics.incidents import with_incident_reports
from swift.diagnostics.records import RecordWriter
from swift.diagnostics.skip import _collate_without, read_skip_file
from swift.diagnostics.step_tracker import StepTracker


class TestIncidents(unittest.TestCase):

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.writer = Path(folder.name), RecordWriter()
        self.writer.open(folder.name, rank=0)
        self.addCleanup(self.writer.close)

    def run_step_7(self, forward):
        args = SimpleNamespace(
            output_dir=str(self.folder), device=torch.device('cpu'), use_cpu=True, logging_nan_inf_filter=True)
        trainer = mock.Mock(args=args, state=SimpleNamespace(global_step=6))
        trainer.step_tracker = StepTracker(trainer, self.writer, reads_batches=False)
        trainer.training_step = lambda: trainer.step_tracker.training_step(forward)
        with_incident_reports(lambda trainer: trainer.training_step())(trainer)

    def records(self, kind):
        lines = Path(self.writer.path).read_text().split('\n')[:-1]
        return [record for record in map(json.loads, lines) if record['kind'] == kind]

    def test_an_exception_is_recorded_and_goes_on(self):
        self.assertRaises(ZeroDivisionError, self.run_step_7, lambda: 1 / 0)
        self.assertEqual([(each['step'], each['type']) for each in self.records('exception')],
                         [(7, 'ZeroDivisionError')])

    def test_a_nan_loss_is_recorded(self):
        self.run_step_7(lambda: torch.tensor(float('nan')))
        self.assertEqual([(each['step'], each['micro']) for each in self.records('nonfinite')], [(7, 1)])

    def test_a_stall_leaves_its_stack(self):

        def stuck_forward():
            deadline = time.monotonic() + 20
            while not self.records('stall') and time.monotonic() < deadline:
                time.sleep(0.1)
            return torch.tensor(1.)

        with mock.patch.dict(os.environ, SWIFT_STALL_SECONDS='0.5'):
            self.run_step_7(stuck_forward)
        self.assertIn('stuck_forward', self.records('stall')[0]['stacks'])

    def test_skipped_rows_leave_the_batch(self):
        path = self.folder / 'skip.json'
        path.write_text(json.dumps({'format': 1, 'rows': [{'hashes': [sequence_hash([3, 4])]}]}))
        template, rows = SimpleNamespace(mode='train', task_type='causal_lm'), [{'input_ids': [i, 4]} for i in (2, 3)]
        batch = _collate_without(read_skip_file(str(path)), template, lambda kept: {'kept': kept}, rows)
        self.assertEqual(batch['kept'], rows[:1])

    def test_a_bad_skip_file_is_refused(self):
        self.assertRaisesRegex(ValueError, 'not a usable skip file', read_skip_file, str(self.folder / 'absent.json'))


if __name__ == '__main__':
    unittest.main()
