"""apply, revert and status. Files change in an order that leaves a working ms-swift after each one."""
from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import DoctorError
from .patch_set import FEATURES, HOOKED_FILES, added_files, feature_of, insertions
from .source_edit import insert_hooks, marked_lines, remove_hooks
from .target import TEMPORARY_SUFFIX, Target, replace_file

STATES = {
    'clean': 'The patch is not applied. `swift-doctor apply` applies it; an upgrade of ms-swift removes it.',
    'applied': 'The patch is applied and up to date.',
    'outdated': 'The patch differs from this release of swift-doctor. `swift-doctor apply` replaces it.',
    'partial': 'Part of the patch is missing, as after an upgrade or an interruption. `swift-doctor apply` mends it.',
}


def patched_files(target: Target, features: Collection[str] = FEATURES) -> dict[str, bytes]:
    """Every file that the patch adds or changes, as it will be, in the order to write them."""
    target.require_supported()
    hooked = {
        name: insert_hooks(remove_hooks(target.read(name)), insertions(name, features), f'swift/{name}')
        for name in HOOKED_FILES
    }
    return {**added_files(features), **hooked}


def status(target: Target) -> str:
    present, wanted = _our_files(target), added_files()
    hooks = {name: set(marked_lines(target.read(name))) for name in HOOKED_FILES}
    wanted_hooks = {name: {line for each in insertions(name) for line in each.lines if line} for name in HOOKED_FILES}
    if not present and not any(hooks.values()):
        return 'clean'
    if present == wanted and hooks == wanted_hooks:
        return 'applied'
    only_missing = present.items() <= wanted.items() and all(hooks[name] <= wanted_hooks[name] for name in hooks)
    return 'partial' if only_missing or not present or not all(hooks.values()) else 'outdated'


def apply(target: Target) -> bool:
    """Says whether anything had to change."""
    files = patched_files(target)
    if status(target) == 'applied':
        return False
    for name in added_files().keys() - _our_files(target).keys():
        if (target.package / name).exists():
            raise DoctorError(f'{target.package / name} exists and is not part of the patch. Move it away first.')
    with _changing(target):
        _remove(target)
        target.list_in_record(added_files())
        (target.package / 'diagnostics').mkdir(exist_ok=True)
        for name, content in files.items():
            replace_file(target.package / name, content)
    return True


def revert(target: Target) -> bool:
    """Says whether anything had to change."""
    if status(target) == 'clean':
        return False
    with _changing(target):
        _remove(target)
    return True


def copy_to(source: Target, folder: Path) -> Target:
    """Gives `folder/swift`, a writable copy. A copy of the same version that is already there is kept."""
    package = folder.resolve() / 'swift'
    if package.is_relative_to(source.package):
        raise DoctorError(f'{folder} holds, or lies inside, the ms-swift to be copied. Choose another folder.')
    if package.exists():
        if not (package / 'version.py').is_file() or Target.find(package).version != source.version:
            raise DoctorError(f'{package} exists and is not ms-swift {source.version}. Remove it or choose another.')
        return Target.find(package)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        copy = Path(scratch, 'swift')
        shutil.copytree(source.package, copy, ignore=shutil.ignore_patterns('__pycache__'))
        for path in [copy, *copy.rglob('*')]:
            path.chmod(path.stat().st_mode | 0o200)
        copy.rename(package)
    return Target.find(package)


def _our_files(target: Target) -> dict[str, bytes]:
    names = [f'diagnostics/{path.name}' for path in target.package.glob('diagnostics/*.py')]
    return {name: content for name in names if feature_of(content := target.read(name))}


def _remove(target: Target) -> None:
    for name in reversed(HOOKED_FILES):
        replace_file(target.package / name, remove_hooks(target.read(name)))
    for path in [
            *(target.package / name for name in _our_files(target)), *target.package.glob(f'*/*{TEMPORARY_SUFFIX}')
    ]:
        path.unlink()
    shutil.rmtree(target.package / 'diagnostics' / '__pycache__', ignore_errors=True)
    with suppress(OSError):  # It stays if the user keeps files of their own in it.
        (target.package / 'diagnostics').rmdir()
    target.list_in_record([])


@contextmanager
def _changing(target: Target) -> Iterator[None]:
    if target.ships_diagnostics:
        raise DoctorError(f'{target} ships these diagnostics itself, so there is nothing to patch or revert.')
    way_out = 'Use `swift-doctor apply --copy-to DIR` and train with PYTHONPATH=DIR.'
    folders = [target.package, *((target.package / name).parent for name in HOOKED_FILES)]
    for folder in folders + ([target.record.parent] if target.record else []):
        if not os.access(folder, os.W_OK) or not folder.stat().st_mode & 0o222:
            raise DoctorError(f'{folder} is read-only; nothing was changed. {way_out}')
    try:
        yield
    except OSError as error:
        raise DoctorError(f'Cannot change {target}: {error}. It still works. {way_out}') from error
    except KeyboardInterrupt:
        raise DoctorError('Interrupted. ms-swift still works; run the command again to finish.') from None
