import pytest
import re
import shlex
import shutil
import subprocess
import sys

from swift_doctor.export.pages import add_question
from swift_doctor.patching._cut import COMPATIBILITY, cut, marks
from swift_doctor.patching.patch_set import FEATURES, _cut_files, feature_of
from . import plants
from .harness import BIN, REPO, assert_same_training, doctor, launch
from .test_patching import snapshot

FAQ = '# FAQ\n\n## {}\n\n### Q1: a\nb\n\n### Q2: c\nd\n\n## Other\n\n### Q{}: e\nf\n'


def git(folder, *args):
    identity = ['-c', 'user.name=Test', '-c', 'user.email=test@example.invalid']
    return subprocess.run(['git', *identity, *args], cwd=folder, check=True, capture_output=True, text=True).stdout


def exported(checkout):
    for command in (['init'], ['add', '.'], ['commit', '-m', 'Base']):
        git(checkout, *command)
    result = doctor('export', '--target', checkout, '--out', checkout.parent / 'the series')
    assert result.returncode == 0 and not git(checkout, 'status', '--porcelain'), result.stderr
    return sorted(checkout.parent.glob('the series/*.patch')), result.stdout


def upstream_tests(checkout, pattern, *options):
    command = [sys.executable, '-m', 'unittest', 'discover', '-s', 'tests/utils', '-p', pattern, *options]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


def assert_only_its_own_names(checkout):
    """Nothing that was cut is still used, and no import is left without a use."""
    command = [BIN / 'flake8', '--isolated', '--select=F,E9', 'swift/diagnostics']
    assert subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout == ''


def test_each_commit_works_without_the_later_ones(checkout, train, model, dataset, patched_root, tmp_path):
    patches, output = exported(checkout)
    assert len(patches) == 5 and 'those docs are left out' in output
    stock = train(stock=True)
    for patch in patches:
        git(checkout, 'am', '--whitespace=error', patch)
        assert_only_its_own_names(checkout)
        test, = git(checkout, 'diff', '--name-only', 'HEAD~', '--', 'tests').split()
        result = upstream_tests(checkout, test[12:])
        assert result.returncode == 0 and 'Ran 0' not in result.stderr, result.stderr
        flags = dict(model=model, dataset=dataset, max_steps=4, per_device_train_batch_size=2, learning_rate=1e-3)
        run = launch(checkout, tmp_path / patch.stem, flags, plants=[plants.cudnn(fail_in='backward')])
        assert_same_training(run, stock)
    assert snapshot(checkout / 'swift') == snapshot(patched_root / 'swift')
    assert not re.search('(import|from) swift_(doctor|patch)', ''.join(patch.read_text() for patch in patches))
    shutil.copy(REPO / 'setup.cfg', checkout)
    changed = git(checkout, 'diff', '--name-only', 'HEAD~5').split()
    for linter in (['flake8', '--extend-ignore=F401,F403,F405,F821'], ['isort', '--check-only'], ['yapf', '--diff']):
        assert subprocess.run([BIN / linter[0], *linter[1:], *changed], cwd=checkout).returncode == 0


def test_the_names_kept_for_compatibility_can_be_left_out(checkout, model, dataset, train, tmp_path):
    doctor('apply', '--target', checkout)
    shutil.rmtree(checkout / 'swift/diagnostics')
    (checkout / 'swift/diagnostics').mkdir()
    files = _cut_files(FEATURES)
    for name, content in files.items():
        (checkout / 'swift' / name).write_bytes(content)
    assert not re.search(rb'compatibility|with_sdpa_fallback|StepTracker|\.hooks', b''.join(files.values()))
    assert_only_its_own_names(checkout)
    flags = dict(model=model, dataset=dataset, max_steps=4, per_device_train_batch_size=2, learning_rate=1e-3)
    run = launch(checkout, tmp_path / 'run', flags, plants=[plants.cudnn(fail_in='backward')])
    assert_same_training(run, train(stock=True))
    assert run.console.count('[WARNING:swift.diagnostics') == 1 and run.column('step_sdpa_fallbacks') == [1, 0, 0, 0]


def test_an_upstream_test_fails_when_ms_swift_renames_a_method(checkout):
    doctor('apply', '--target', checkout)
    shutil.copytree(REPO / 'tests/upstream', checkout / 'tests/utils')
    mixin = checkout / 'swift/trainers/mixin.py'
    mixin.write_text(mixin.read_text().replace('_evalscope_eval', '_run_evalscope'))
    result = upstream_tests(checkout, 'test_diagnostics_prevention.py', '-k', 'every_method')
    assert result.returncode == 1 and "['_evalscope_eval'] != []" in result.stderr


def test_every_mark_names_a_feature_that_comes_later_than_its_file():
    order = [*FEATURES, COMPATIBILITY]
    for path in REPO.glob('swift/diagnostics/*.py'):
        later = order[order.index(feature_of(path.read_bytes())) + 1:]
        assert set(marks(path.read_text()).values()) <= set(later), path
        assert len(marks(path.read_text())) == path.read_text().count('# feature'), path


SHARED = """import os
from typing import Dict, List

TABLE = [
    1,
    # Why two.
    2,  # feature: two
]


class Shared:

    @property
    def gone(self) -> Dict:  # feature: two
        return os.environ

    def kept(self) -> List:
        print(  # feature: two
            2)
        return TABLE
"""
CUT = """from typing import List

TABLE = [
    1,
]


class Shared:

    def kept(self) -> List:
        return TABLE
"""


def test_a_cut_takes_statements_entries_their_comments_and_their_imports():
    assert (cut(SHARED, ['one', 'two']), cut(SHARED, ['one'])) == (SHARED, CUT)
    assert cut('# feature: two\n' + SHARED, ['one']) is None


def test_the_docs_commit_and_the_pr_text(checkout):
    folders = {checkout / 'docs/source_en/Instruction': 'Training', checkout / 'docs/source/Instruction': '训练'}
    for folder, section in folders.items():
        folder.mkdir(parents=True)
        (folder / 'Frequently-asked-questions.md').write_text(FAQ.format(section, 1), encoding='utf-8')
        (folder / 'Command-line-parameters.md').write_text('## Variables\n\n- ONE: 1\n')
    patches, said = exported(checkout)
    assert shlex.split(said.rpartition(': ')[2]) == ['git', 'am', str(patches[0].with_name('*.patch'))]
    git(checkout, 'am', '--whitespace=error', *patches)
    for folder, source in zip(folders, ['faq.md', 'faq.zh.md']):
        page = (folder / 'Frequently-asked-questions.md').read_text(encoding='utf-8')
        entry = re.search(r'(?s)d\n\n### Q3: (.*?)\n(.*)\n\n## Other', page)
        assert f'## {entry[1]}\n\n{entry[2]}\n\n## ' in (REPO / 'docs' / source).read_text(encoding='utf-8')
        parameters = (folder / 'Command-line-parameters.md').read_text(encoding='utf-8')
        assert re.findall(r'(?m)^- SWIFT_(\w+): ',
                          parameters) == ['SDPA_GUARD', 'PADDING_FREE', 'STEP_STATS', 'STALL_SECONDS', 'SKIP_ROWS']
        assert '\n- SWIFT_DIAGNOSTICS=0: ' in parameters
        assert 'swift-doctor' not in page + parameters
    text = (checkout.parent / 'the series/PR.md').read_text(encoding='utf-8')
    assert all(part in text for part in ('# PR type', '# PR information', '## Experiment results', '| stock |'))


@pytest.mark.parametrize('last, expected', [(1, 3), (3, 4)])
def test_the_next_free_number(last, expected):
    assert f'd\n\n### Q{expected}: why?\nso\n\n## Other' in add_question('T', 'why?', 'so', FAQ.format('T', last))
