"""Cuts a file of the patch set down to some of its features, so that each can go upstream as a commit of its own.

A comment `# feature: NAME` marks what only that feature needs: the statement on whose first lines it stands, with its
body, or one entry of a list or a dict. Alone on a line, it marks the whole file. Imports need no mark.
"""
from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from copy import copy

COMPATIBILITY = 'compatibility'  # Marks names that an earlier release offered, and the patch itself does not use.
_MARK = re.compile(r'# feature: (\w+)\r?$')


def marks(source: str) -> dict[int, str]:
    """By line number, from 1."""
    found = enumerate(map(_MARK.search, source.split('\n')), 1)
    return {number: mark[1] for number, mark in found if mark}


def cut(source: str, features: Collection[str]) -> str | None:
    """None if nothing of the file is needed."""
    unwanted = [number for number, feature in marks(source).items() if feature not in features]
    if not unwanted:
        return source
    lines, module = re.split(r'\r?\n', source), ast.parse(source)
    if any(lines[number - 1].startswith('#') for number in unwanted):
        return None
    doomed = {line for number in unwanted for line in _with_comments_above(_marked_by(module, number), lines)}
    return _without_unused_imports(_replace_lines(lines, dict.fromkeys(doomed)), _names_in(module))


def _marked_by(module: ast.Module, number: int) -> range:
    for node in ast.walk(module):
        entries = node.elts if isinstance(node, ast.List) else node.values if isinstance(node, ast.Dict) else []
        for entry in entries:
            if entry.lineno == number > getattr(node, 'lineno'):
                return _span(entry)
    statements = [node for node in ast.walk(module) if isinstance(node, ast.stmt) and number in _span(node)]
    return _span(max(statements, key=lambda node: node.lineno))


def _span(node: ast.stmt | ast.expr) -> range:
    first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, 'decorator_list', []))])
    return range(first, (node.end_lineno or first) + 1)


def _with_comments_above(span: range, lines: list[str]) -> range:
    first = span.start
    while first > 1 and lines[first - 2].lstrip().startswith('#'):
        first -= 1
    return range(first, span.stop)


def _replace_lines(lines: list[str], changes: dict[int, str | None]) -> str:
    """None removes a line. Of the blank lines before and after it, the longer run stays."""
    kept: list[str] = []
    longest_gap = gap = 0
    for number, line in enumerate(lines, 1):
        changed = changes.get(number, line)
        if changed == '':
            gap += 1
            longest_gap = max(longest_gap, gap)
            continue
        gap = 0
        if changed is not None:
            kept += [''] * longest_gap + [changed]
            longest_gap = 0
    return '\n'.join(kept) + '\n'


def _names_in(module: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}


def _without_unused_imports(source: str, used_before: set[str]) -> str:
    module = ast.parse(source)
    unused = used_before - _names_in(module)
    return _replace_lines(source.split('\n'), dict(_import_changes(module, unused)))


def _import_changes(module: ast.Module, unused: set[str]) -> Iterator[tuple[int, str | None]]:
    for node in module.body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            shorter = copy(node)
            shorter.names = [alias for alias in node.names if (alias.asname or alias.name) not in unused]
            if shorter.names != node.names:
                yield from dict.fromkeys(_span(node)).items()
                yield node.lineno, ast.unparse(shorter) if shorter.names else None
