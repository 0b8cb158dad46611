import numpy as np
import pytest
import random

from benchmarks.accuracy import false_trends, misses_of_cause
from benchmarks.synthetic import COST_MODELS, console_lines, simulate, write_records
from swift_doctor.demo.workload import make_dataset, make_row, write_jsonl
from swift_doctor.explain.trend import find_trend
from . import plants
from .harness import doctor, explained


def speed_of_log(tmp_path, seconds, logging_steps=5):
    path = tmp_path / 'run.log'
    path.write_text(''.join(console_lines(np.array(seconds), len(seconds), logging_steps)), encoding='utf-8')
    return explained(path)['speed']


def test_the_main_cause_is_right_in_95_percent_of_synthetic_runs():
    misses = list(misses_of_cause(range(240)))
    assert len(misses) <= 12, misses


@pytest.mark.parametrize('from_log', [False, True])
def test_at_most_2_percent_of_steady_runs_get_a_trend(from_log):
    misses = list(false_trends(range(200), from_log))
    assert len(misses) <= 4, misses


@pytest.mark.parametrize('model', [model for model in COST_MODELS if model != 'fitted'])
def test_runs_that_break_the_fitted_model(model):
    assert not np.allclose(simulate(0, {}, model=model)['compute_s'], simulate(0, {})['compute_s'], rtol=0.02)
    misses, trends = list(misses_of_cause(range(48), model)), list(false_trends(range(20), model=model))
    assert len(misses) <= 6 and len(trends) <= 1, misses + trends


def test_a_sawtooth_is_data_order_and_no_trend(tmp_path):
    for seed in range(10):
        run = simulate(seed, {}, steps=300, grouped=True)
        speed = explained(write_records(tmp_path / str(seed), run))['speed']
        assert (speed['trend'], speed['pattern'], speed['pattern_cause']) == ('steady', 'sawtooth', 'data_order')
        assert speed_of_log(tmp_path, 10 * run['compute_s'][0])['pattern'] == 'sawtooth'


def test_costs_paid_at_random_are_no_sawtooth(tmp_path):
    for seed in range(100):
        seconds = 10 + 50 * np.random.default_rng(seed).binomial(2, np.linspace(0.9, 0.02, 80)**2)
        assert speed_of_log(tmp_path, seconds)['pattern'] != 'sawtooth', seed


def test_the_ripples_of_a_steep_drift_are_no_sawtooth():
    for seed in range(1000):
        seconds = np.linspace(0.23, 0.04, 39) + np.random.default_rng(seed).uniform(0, 0.03, 39)
        assert find_trend(np.arange(39.), seconds).direction == 'faster', seed


def test_a_late_jump_shows_although_the_mean_hides_it(tmp_path):
    speed = speed_of_log(tmp_path, [10.] * 850 + [15.] * 150)
    assert (speed['trend'], speed['pattern'], speed['cause']) == ('slower', 'jump', 'unexplained')
    assert (speed['before_s'], speed['after_s']) == pytest.approx((10, 15), rel=0.02)


def test_a_bare_log_gives_only_a_likely_cause(tmp_path):
    speed = speed_of_log(tmp_path, 20 + 20 * np.exp(-np.linspace(0, 3, 400)))
    assert (speed['trend'], speed['cause'], speed['measured']) == ('faster', 'new_shapes', False)
    assert speed['reason'] and speed['check'] and 'Likely cause' in doctor('explain', tmp_path / 'run.log').stdout


def test_the_plans_of_the_first_steps_under_auto_are_warm_up(tmp_path):
    run = simulate(0, {}, steps=120, ranks=1)
    run['compute_s'] = run['compute_s'] * np.where(np.arange(120) < 4, 6, 1)
    path = write_records(tmp_path, run) / 'diagnostics' / 'rank0.jsonl'
    path.write_text(path.read_text().replace('"format": 1', '"format": 1, "guard": "auto"'))
    speed = explained(tmp_path)['speed']
    usual = (run['compute_s'] + run['data_s'] + run['eval_s'])[0, 4:].mean()
    assert (speed['trend'], speed['mean_s']) == ('steady', pytest.approx(usual, rel=0.01))


def test_too_few_steps(tmp_path):
    assert speed_of_log(tmp_path, [40., 30., 20., 10.])['trend'] == 'unknown'
    assert 'too few steps to tell' in doctor('explain', tmp_path / 'run.log').stdout


@pytest.mark.parametrize('cause', ['data_order', 'new_shapes', 'data_loading', 'slow_rank', 'eval_or_save'])
@pytest.mark.timed
def test_a_real_run_with_one_planted_cause(train, tmp_path, cause):
    sizes = random.Random(0)
    falling = write_jsonl(tmp_path / 'a.jsonl', (make_row(i, 1300 - 14 * i + sizes.randint(0, 200)) for i in range(80)))
    flags = {
        'data_order':
        dict(dataset=falling, dataset_shuffle=False, train_dataloader_shuffle=False),
        'new_shapes':
        dict(
            dataset=make_dataset(tmp_path / 'b.jsonl', 80, 10, 22),
            env={'SWIFT_SDPA_GUARD': 'recover'},
            plants=[plants.cudnn(plan_seconds=0.15)],
            max_steps=70),
        'data_loading':
        dict(plants=[plants.fault(action=0.15, where='loader', at=22, until=99)]),
        'slow_rank':
        dict(ranks=2, plants=[plants.fault(action=0.15, at=21, until=99, rank=1)]),
        'eval_or_save':
        dict(save_strategy='steps', save_steps=2, plants=[plants.fault(action=0.4, where='save', at=11, until=99)]),
    }[cause]
    run = train(**{'max_steps': 40, **flags}).ok()
    speed = explained(run.folder)['speed']
    assert (speed['trend'], speed['cause']) == ('faster' if cause in ('data_order', 'new_shapes') else 'slower', cause)
    assert sum(speed['change_s'].values()) == pytest.approx(speed['after_s'] - speed['before_s'])
    assert speed['slow_rank'] == (1 if cause == 'slow_rank' else None)
    assert ('not data order' in doctor('explain', run.folder).stdout) == (cause != 'data_order')
