"""One ms-swift on disk: finding it, and changing its files safely."""
from __future__ import annotations

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import DoctorError

NEWEST_TESTED = (4, 6)
TEMPORARY_SUFFIX = '.swift-doctor-tmp'


@dataclass(frozen=True)
class Target:
    package: Path  # the folder named `swift`
    version: str

    @classmethod
    def find(cls, folder: Path | None = None) -> Target:
        """`folder` is a checkout, a site-packages or the package itself; None means the one that Python imports."""
        for package in [folder / 'swift', folder] if folder else [_imported_package()]:
            if (package / 'version.py').is_file():
                match = re.search(rb'''(?m)^__version__\s*=\s*['"]([^'"]+)''', (package / 'version.py').read_bytes())
                return cls(package.resolve(), match[1].decode(errors='replace') if match else 'of unknown version')
        raise DoctorError(f'There is no ms-swift in {folder or package}: swift/version.py is missing.')

    def __str__(self) -> str:
        return f'ms-swift {self.version} in {self.package}'

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r'\d+', self.version)[:2])

    def require_supported(self) -> None:
        if self.release[:1] != (4, ):
            raise DoctorError(f'{self} is not supported: the patch is for ms-swift 4.x.')

    def read(self, name: str) -> bytes:
        try:
            return (self.package / name).read_bytes()
        except OSError as error:
            raise DoctorError(f'Cannot read {self.package / name}: {error.strerror}.') from error

    @property
    def record(self) -> Path | None:
        """The installer's list of ms-swift's files. A checkout has none."""
        return next(self.package.parent.glob('ms_swift-*.dist-info/RECORD'), None)

    @property
    def ships_diagnostics(self) -> bool:
        return self.record is not None and b'swift/diagnostics/__init__.py,sha' in self.record.read_bytes()

    def list_in_record(self, names: Iterable[str]) -> None:
        """So that pip and uv remove the added files with ms-swift; left behind, they would shadow the next one."""
        if self.record is not None:
            old = self.record.read_bytes()
            newline = b'\r\n' if b'\r\n' in old else b'\n'
            ours = b''.join(f'swift/{name},,'.encode() + newline for name in names)
            replace_file(self.record, ours + re.sub(rb'(?m)^swift/diagnostics/[^,\n]*\.py,,\r?\n', b'', old))


def replace_file(path: Path, content: bytes) -> None:
    """By a rename: it is atomic, and it leaves alone the cache that uv has hard-linked the old file to."""
    if path.exists() and path.read_bytes() == content:
        return
    temporary = path.with_name(path.name + TEMPORARY_SUFFIX)
    try:
        temporary.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        if temporary.exists():
            temporary.unlink()


def _imported_package() -> Path:
    """Without importing it. A bare folder named `swift`, as in this project's checkout, must not hide it."""
    search_path = sys.path
    sys.path = [entry for entry in sys.path if Path(entry, 'swift/__init__.py').exists()]
    try:
        spec = importlib.util.find_spec('swift')
    finally:
        sys.path = search_path
    if spec is None or spec.origin is None:
        raise DoctorError(f'ms-swift is not installed for {sys.executable}. Install it, or pass --target DIR.')
    return Path(spec.origin).parent
