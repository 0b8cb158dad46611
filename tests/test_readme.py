"""The README's commands and the examples, with swift-doctor installed outside the checkout."""
import os
import pytest
import re
import shutil
import subprocess
import sys
import sysconfig

from swift_doctor.demo.workload import make_model
from .harness import BIN, REPO, Run, explained, logged_numbers, read_jsonl

BLOCKS = re.findall(r'(?s)```sh\n(.*?)```', (REPO / 'README.md').read_text(encoding='utf-8'))


def shell(script, cwd, path):
    env = {**os.environ, 'PATH': f'{path}{os.pathsep}{os.environ["PATH"]}'}
    result = subprocess.run(['sh', '-ec', script], cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture
def clone(tmp_path):
    listing = ['git', 'ls-files', '--cached', '--others', '--exclude-standard', '-z']
    for name in subprocess.check_output(listing, cwd=REPO, text=True).split('\0'):
        if (REPO / name).is_file():
            (tmp_path / 'clone' / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, tmp_path / 'clone' / name)
    shell('git init; git add .; git -c user.name=T -c user.email=t@example.invalid commit -m .', tmp_path / 'clone',
          BIN)
    return tmp_path / 'clone'


@pytest.fixture
def training_env(tmp_path, stock_root):
    """It has its own ms-swift, to patch, and borrows all else from the tests' environment but swift-doctor."""
    subprocess.run([sys.executable, '-m', 'venv', '--without-pip', tmp_path / 'env'], check=True)
    site, scripts = next(tmp_path.glob('env/lib/*/site-packages')), tmp_path / 'env' / 'bin'
    shutil.copytree(stock_root / 'swift', site / 'swift')
    for entry in os.scandir(sysconfig.get_path('purelib')):
        if not re.search('swift_doctor|^swift$|^__pycache__$|^ms_swift', entry.name):
            (site / entry.name).symlink_to(entry.path)
        elif entry.name.startswith('ms_swift'):
            shutil.copytree(entry.path, site / entry.name)
    for name in ('pip', 'swift'):
        (scripts / name).write_text(f'#!{scripts}/python\n' + (BIN / name).read_text().partition('\n')[2])
        (scripts / name).chmod(0o755)
    return scripts


def test_the_readme_as_a_new_user_follows_it(clone, training_env):
    install, *others = [block for block in BLOCKS if not block.startswith('make')]
    make_model(clone / 'HuggingFaceTB' / 'SmolLM2-135M-Instruct', model_type='llama')  # A folder outranks the hub.
    before = set(shell('pip list --format freeze', clone, training_env).split())
    output = shell(install, clone, training_env)
    after = set(shell('pip list --format freeze', clone, training_env).split())
    assert before < after and [line.split('==')[0].replace('_', '-') for line in after - before] == ['swift-doctor']
    assert 'Applied the patch' in output and 'the run finished' in output
    logs = read_jsonl(next(clone.glob('output/smollm2/*/logging.jsonl')))
    assert logs[0]['step_tokens'] > 0 and logs[0]['loss'] > 0
    output = shell('\n'.join(others), clone, training_env)
    assert re.search(r'counting\.jsonl:\d+  Count from', output) and (clone / 'run.png').stat().st_size > 10_000
    assert 'Reverted' in output and 'Heaviest micro-batches' in output
    for block in BLOCKS:
        for target in re.findall(r'(?m)^make (\w+)', block):
            assert shell(f'make --dry-run {target}', clone, BIN)


def test_the_example_trains_the_real_smollm2_to_stocks_loss(stock_root, tmp_path):
    from huggingface_hub import snapshot_download
    try:
        snapshot_download('HuggingFaceTB/SmolLM2-135M-Instruct', allow_patterns=['*.json', '*.txt', '*.safetensors'])
    except OSError as error:
        pytest.skip(f'the model hub cannot be reached: {error}')
    example, = re.findall(r'(?m)^(examples/\S+) (examples/\S+)', BLOCKS[0])
    command = f'{REPO / example[0]} {REPO / example[1]} --lora_dropout 0 --max_steps 3'
    (tmp_path / 'stock').mkdir()
    (tmp_path / 'stock/swift-doctor').symlink_to(shutil.which('true'))  # The example then patches nothing.
    shell(f'PYTHONPATH={stock_root} {command}', tmp_path / 'stock', f'{tmp_path / "stock"}{os.pathsep}{BIN}')
    shell(command, tmp_path, BIN)
    stock, patched = (Run(next(each.glob('output/smollm2/v*')), [0]) for each in (tmp_path / 'stock', tmp_path))
    assert 'step_tokens' not in stock.logs[0] and min(patched.column('step_padding_ratio')) > 0
    assert logged_numbers(patched) == pytest.approx(logged_numbers(stock), rel=1e-4)


def test_the_demo_from_a_git_url(clone, training_env, tmp_path):
    shell(f'pip install git+file://{clone}; rm -rf {clone}', tmp_path, training_env)
    output = shell('swift-doctor demo --out demo; swift-doctor status; swift-doctor apply', tmp_path, training_env)
    assert 'cuDNN is simulated' in output and 'clean: ' in output and '$ swift-doctor explain' in output
    stock, recover, auto = (explained(tmp_path / 'demo' / name) for name in ('stock.log', 'recover', 'auto'))
    assert (stock['speed']['trend'], stock['failure']['kind']) == ('faster', 'cudnn_sdpa')
    assert (recover['state'], recover['speed']['cause'], len(recover['fallbacks'])) == ('finished', 'new_shapes', 1)
    assert (auto['state'], auto['fallbacks']) == ('finished', []) and auto['speed']['cause'] != 'new_shapes'


def test_a_wheel_holds_all_that_apply_and_export_need(clone, training_env, checkout, tmp_path):
    script = (
        f'pip wheel --no-deps {clone}; pip install --no-deps swift_doctor*.whl; rm -rf {clone}; swift-doctor apply; '
        f'swift-doctor export --target {checkout} --out series; swift-doctor status; pip show -f swift-doctor')
    output = shell(script, tmp_path, training_env)
    assert 'applied: ' in output and 'series/PR.md' in output and not re.search(r'(?m)^ +swift/', output)


def test_the_gpu_script_in_its_dry_run():
    output = shell('python examples/gpu_check.py --dry-run', REPO, BIN)
    assert 'cuDNN is simulated' in output and output.count('died: `Expected mha_graph') == 2
    errors = re.findall(r'redone in (?:forward|backward) on flash \| (\S+)', output)
    assert len(errors) == 2 and max(map(float, errors)) < 1e-4
    assert len(set(re.findall(r'\| varying .* (\S+) \|\n', output))) == 1
