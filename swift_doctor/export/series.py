"""Builds the commits in a scratch repository that holds only the files they touch."""
from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

from .._catalogue import listed, say
from ..errors import DoctorError
from ..patching.operations import patched_files
from ..patching.patch_set import FEATURES
from ..patching.target import Target, replace_file
from ..resources import UPSTREAM_TESTS
from .pages import page_edits, pull_request

_MESSAGES = {
    'fallback': ('Fall back to another kernel when cuDNN attention fails',
                 'cuDNN needs driver memory for each new attention shape, so a long run on a full card dies late. Redo '
                 'the failed call, never the step, so that no collective and no gradient is repeated.'),
    'prevention': ('Bound cuDNN attention plans and drop redundant masks',
                   'A plan pays only for a shape that recurs, so only a few shapes reach cuDNN. A right-padded causal '
                   'batch needs no 4-D mask, and without one flash attention can take it.'),
    'statistics': ('Log per-step length statistics',
                   'train_speed is a mean since the start and cannot show why a run changes speed. Add step_* keys to '
                   'the log, and let each rank record its micro-batches before it runs them.'),
    'incidents': ('Report crashes, stalls and NaN losses, and skip rows',
                  'The last traceback is often that of a healthy rank, and a hang prints nothing. Let each rank say '
                  'where it was, and let a resumed run leave out the rows that stopped it.'),
    'padding_free': ('Train without padding under SDPA',
                     'On ragged batches more than half of a step goes to padding, and --padding_free needs flash '
                     'attention. Put the rows end to end, and let rows of like length share one causal SDPA call.'),
    'docs': ('Document the training diagnostics',
             'Explain in the FAQ why a run gets faster and then crashes, and list the new environment variables.'),
}
Files = dict[str, bytes]


def export(checkout: Path, out: Path) -> list[str]:
    """Gives the lines to tell the user."""
    target = Target.find(checkout)
    if shutil.which('git') is None:
        raise DoctorError(say('export.no_git'))
    root, notes = target.package.parent, []
    base = {f'swift/{name}': content for name, content in patched_files(target, ()).items()}
    commits = dict(_code_commits(target))
    old_pages, new_pages, absent = _pages(root)
    if new_pages:
        commits['docs'] = new_pages
    if absent:
        notes.append(say('export.no_docs', names=listed(absent)))
    base.update(old_pages)
    names = {f'{i:04}-{topic}.patch': topic for i, topic in enumerate(commits, 1)}
    if others := sorted(path.name for path in out.glob('*.patch') if path.name not in names):
        raise DoctorError(say('export.other_patches', out=out, name=others[0]))
    with tempfile.TemporaryDirectory() as scratch:
        repository = _Repository(Path(scratch), root)
        repository.commit(base, 'Base', 'The files as they are in the checkout.')
        patches = {name: repository.commit(commits[topic], *_MESSAGES[topic]) for name, topic in names.items()}
    out.mkdir(parents=True, exist_ok=True)
    for name, content in {**patches, 'PR.md': pull_request().encode()}.items():
        replace_file(out / name, content)
    keep_cr = ' --keep-cr' if any(b'\r\n' in content for content in base.values()) else ''
    return [
        *(say('export.wrote', path=out / name) for name in [*names, 'PR.md']), *notes,
        say('export.apply_with', options=keep_cr, folder=shlex.quote(str(out.resolve())))
    ]


def _code_commits(target: Target) -> Iterator[tuple[str, Files]]:
    for count, feature in enumerate(FEATURES, 1):
        files = {f'swift/{name}': content for name, content in patched_files(target, FEATURES[:count]).items()}
        test = f'test_diagnostics_{feature}.py'
        yield feature, {**files, f'tests/utils/{test}': (UPSTREAM_TESTS / test).read_bytes()}


def _pages(root: Path) -> tuple[Files, Files, list[str]]:
    old, new, absent = {}, {}, []
    for name, edit in page_edits():
        if not (root / name).is_file():
            absent.append(name)
            continue
        content = (root / name).read_bytes()
        text = content.decode(errors='surrogateescape').replace('\r\n', '\n')
        if (edited := edit(text)) != text:
            edited = edited.replace('\n', '\r\n') if b'\r\n' in content else edited
            old[name], new[name] = content, edited.encode(errors='surrogateescape')
    return old, new, absent


class _Repository:
    """It has the checkout's author, and none of the user's other settings, hooks or variables."""

    def __init__(self, folder: Path, checkout: Path) -> None:
        self._folder = folder
        self._env = {name: value for name, value in os.environ.items() if not name.startswith('GIT_')}
        for field, default in (('name', 'swift-doctor'), ('email', 'swift-doctor@example.invalid')):
            found = subprocess.run(['git', 'config', f'user.{field}'], cwd=checkout, capture_output=True)
            for role in ('AUTHOR', 'COMMITTER'):
                self._env[f'GIT_{role}_{field.upper()}'] = os.fsdecode(found.stdout).strip() or default
        self._env.update(HOME=str(folder), XDG_CONFIG_HOME=str(folder), GIT_CONFIG_NOSYSTEM='1')
        self._git('init', '--quiet')

    def commit(self, files: Files, subject: str, body: str) -> bytes:
        """Gives the commit as a patch."""
        for name, content in files.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_bytes(content)
        self._git('add', '--', *files)
        self._git('commit', '--quiet', '-m', subject, '-m', textwrap.fill(body, 72))
        return self._git('format-patch', '-1', '--stdout', '--no-signature')

    def _git(self, *arguments: str) -> bytes:
        result = subprocess.run(['git', *arguments], cwd=self._folder, env=self._env, capture_output=True)
        if result.returncode:
            error = result.stderr.decode(errors='replace').strip()
            raise DoctorError(say('export.git_failed', command=arguments[0], error=error))
        return result.stdout
