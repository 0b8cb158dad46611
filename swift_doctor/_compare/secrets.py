"""Keeps tokens, keys and passwords out of the arguments that are compared."""
from __future__ import annotations

import re
from typing import Any

_SECRET = r'(?:token|secret|password|passwd|credentials?|authorization|webhook(?:_url)?|(?:api|access|secret)[_-]?key)'
_SECRET_NAME = re.compile(rf'(?i){_SECRET}$')
_IN_TEXT = re.compile(rf'''(?i)(://)[^\s/]{{1,500}}(?=@)|({_SECRET}['"]?\s?[=:]\s?['"]?(?:Bearer )?)[^\s'"&,)}}]+''')


def without_secrets(value: Any) -> Any:
    """An entry whose name marks a secret is left out, at any depth. One inside a text, as in a URL, becomes `***`."""
    if isinstance(value, dict):
        return {name: without_secrets(each) for name, each in value.items() if not _SECRET_NAME.search(name)}
    if isinstance(value, list):
        return list(map(without_secrets, value))
    return _IN_TEXT.sub(r'\1\2***', value) if isinstance(value, str) else value
