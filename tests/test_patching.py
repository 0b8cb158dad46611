import difflib
import os
import py_compile
import pytest
import subprocess
import sys

from swift_doctor.errors import DoctorError
from swift_doctor.patching import operations, target
from swift_doctor.patching.patch_set import HOOKED_FILES
from swift_doctor.patching.target import Target
from .harness import BIN, doctor

LAST_RELEASES = ['4.0.4', '4.1.3', '4.2.3', '4.3.2', '4.4.2', '4.5.3', '4.6.0']


def snapshot(folder):
    paths = (path for path in folder.rglob('*') if '__pycache__' not in path.parts)
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}


def state(folder):
    return doctor('status', '--target', folder).stdout.partition(':')[0]


def install(tool, python, version, *options):
    command = {'pip': [sys.executable, '-m', 'pip', '--python', python, 'install', '--no-compile'],
               'uv': [BIN / 'uv', 'pip', 'install', '--python', python]}[tool]  # yapf: disable
    subprocess.run([*command, '--quiet', '--no-deps', *options, version], check=True)


@pytest.fixture(scope='module')
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp('wheels')

    def wheel(version):
        if not list(folder.glob(f'*-{version}-*')):
            download = [sys.executable, '-m', 'pip', 'download', '--quiet', '--no-deps', '--dest', folder]
            subprocess.run([*download, f'ms-swift=={version}'], check=True)
        return next(folder.glob(f'*-{version}-*'))

    return wheel


@pytest.mark.parametrize('version', LAST_RELEASES)
def test_apply_compile_revert(wheels, tmp_path, version):
    site = tmp_path / 'site'
    install('uv', sys.executable, wheels(version), '--target', site)
    before = snapshot(site)
    assert state(site) == 'clean' and doctor('apply', '--target', site).returncode == 0 and state(site) == 'applied'
    after = snapshot(site)
    assert 'Already applied' in doctor('apply', '--target', site).stdout and snapshot(site) == after
    changed = {name for name in after if name.endswith('.py') and after[name] != before.get(name)}
    assert {name for name in changed if 'diagnostics/' not in name} == {f'swift/{name}' for name in HOOKED_FILES}
    edits = [
        line[0] for name in changed & set(before)
        for line in difflib.ndiff(before[name].decode().splitlines(), after[name].decode().splitlines())
        if line[0] != ' '
    ]
    assert set(edits) == {'+'} and len(edits) <= 25
    for name in changed:
        py_compile.compile(site / name, doraise=True)
    assert doctor('revert', '--target', site).returncode == 0 and snapshot(site) == before


@pytest.mark.parametrize('tool', ['pip', 'uv'])
def test_an_upgrade_over_the_patch(wheels, tmp_path, tool):
    subprocess.run([sys.executable, '-m', 'venv', '--without-pip', tmp_path / 'env'], check=True)
    python, site = tmp_path / 'env/bin/python', next(tmp_path.glob('env/lib/*/site-packages'))
    install(tool, python, wheels('4.5.3'))
    assert doctor('apply', '--target', site).returncode == 0
    install(tool, python, wheels('4.6.0'), '--upgrade')
    assert state(site) == 'clean' and not (site / 'swift/diagnostics').exists()
    upgraded = snapshot(site)
    assert '4.6.0' in doctor('apply', '--target', site).stdout and state(site) == 'applied'
    assert doctor('revert', '--target', site).returncode == 0 and snapshot(site) == upgraded


def test_hard_links_and_crlf_survive(checkout, tmp_path):
    mixin = checkout / 'swift/trainers/mixin.py'
    content = mixin.read_bytes().replace(b'\n', b'\r\n')
    mixin.write_bytes(content)
    os.link(mixin, tmp_path / 'cache')
    operations.apply(Target.find(checkout))
    assert (tmp_path / 'cache').read_bytes() == content and b'\n' not in mixin.read_bytes().replace(b'\r\n', b'')
    operations.revert(Target.find(checkout))
    assert mixin.read_bytes() == content


def test_partial_and_outdated_patches_are_mended_and_reverted(checkout):
    clean, mixin = snapshot(checkout), checkout / 'swift/trainers/mixin.py'
    doctor('apply', '--target', checkout)
    applied = snapshot(checkout)
    mixin.write_bytes(clean['swift/trainers/mixin.py'])
    assert state(checkout) == 'partial' and doctor('apply', '--target', checkout) and snapshot(checkout) == applied
    for command, expected in (('apply', applied), ('revert', clean)):
        (checkout / 'swift/diagnostics/old.py').write_text('# Copyright\n# diagnostics: fallback\n')
        mixin.write_bytes(b'import swift.diagnostics.old  # diagnostics\n' + mixin.read_bytes())
        assert state(checkout) == 'outdated' and doctor(command, '--target',
                                                        checkout) and snapshot(checkout) == expected


@pytest.mark.parametrize('name, old, new, message', [
    ('version.py', "'4.", "'3.", 'not supported'),
    ('trainers/mixin.py', 'def train(', 'def fit(', 'no SwiftMixin.train'),
    ('template/base.py', 'def _data_collator(', 'def unpad_batch(', 'already defines'),
])  # yapf: disable
def test_a_refusal_changes_nothing(checkout, name, old, new, message):
    path = checkout / 'swift' / name
    path.write_text(path.read_text().replace(old, new))
    before, result = snapshot(checkout), doctor('apply', '--target', checkout)
    assert result.returncode == 1 and message in result.stderr and snapshot(checkout) == before


def test_a_read_only_install_is_copied(checkout, tmp_path):
    (checkout / 'swift/trainers').chmod(0o555)
    before = snapshot(checkout)
    assert '--copy-to' in doctor('apply', '--target', checkout).stderr
    assert 'PYTHONPATH=' in doctor('apply', '--target', checkout, '--copy-to', tmp_path / 'copy').stdout
    assert state(tmp_path / 'copy') == 'applied' and snapshot(checkout) == before


def test_an_interruption_at_any_point_leaves_no_hook_without_its_code(checkout, monkeypatch):
    found, replace, left = Target.find(checkout), os.replace, [0]
    files = operations.patched_files(found)

    def interrupted(*args):
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        replace(*args)

    monkeypatch.setattr(target.os, 'replace', interrupted)
    for count in range(1, len(files) + 1):
        left[0] = count
        with pytest.raises(DoctorError, match='Interrupted'):
            operations.apply(found)
        written = [(found.package / name).exists() and found.read(name) == files[name] for name in files]
        assert written == sorted(written, reverse=True) and list(files)[-2:] == list(HOOKED_FILES)
        operations.revert(found)
    assert operations.apply(found) and operations.status(found) == 'applied'


def test_an_editable_install_is_found(checkout):
    assert str(checkout) in doctor('apply', env={**os.environ, 'PYTHONPATH': str(checkout)}).stdout
    assert state(checkout) == 'applied'
