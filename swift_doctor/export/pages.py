"""Takes text from this project's docs, and fits it into ms-swift's pages and PR template."""
from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..resources import DOCS

# ms-swift's folder, the heading of its FAQ's training section, and this project's two pages in that language.
_LANGUAGES = (
    ('docs/source_en/Instruction', 'Training', 'faq.md', 'commands.md'),
    ('docs/source/Instruction', '训练', 'faq.zh.md', 'settings.zh.md'),
)
_QUESTION_NUMBER = re.compile(r'(?m)^### Q(\d+)')


def page_edits() -> Iterator[tuple[str, Callable[[str], str]]]:
    """Each page of ms-swift that changes, and the function that changes its text."""
    for folder, section, faq, settings in _LANGUAGES:
        entry = next(iter(_sections(faq).items()))
        variables = re.findall(r'(?m)^- `SWIFT_.*\n', (DOCS / settings).read_text(encoding='utf-8'))
        yield f'{folder}/Frequently-asked-questions.md', partial(add_question, section, *entry)
        yield f'{folder}/Command-line-parameters.md', partial(add_variables, variables)


def pull_request() -> str:
    """`{{Heading}}` stands for that section of docs/performance.md, so that the figures are written once."""
    figures = _sections('performance.md')
    template = Path(__file__).with_name('pull_request.md').read_text(encoding='utf-8')
    return re.sub(r'\{\{(.+)\}\}', lambda match: f'### {match[1]}\n\n{figures[match[1]]}', template)


def add_question(section: str, question: str, answer: str, page: str) -> str:
    """At the end of the section. Some releases number through the whole page, and others within each section."""
    if question in page:
        return page
    match = re.search(rf'(?ms)^## {section}\s*$.*?(?=^## |\Z)', page)
    start, end = match.span() if match else (0, len(page))
    numbers = _QUESTION_NUMBER.findall(page)
    if len(set(numbers)) < len(numbers):
        numbers = _QUESTION_NUMBER.findall(page[start:end])
    number = max(map(int, numbers), default=0) + 1
    end = len(page[:end].rstrip('\n'))
    return f'{page[:end]}\n\n### Q{number}: {question}\n{answer}' + (page[end:] or '\n')


def add_variables(bullets: list[str], page: str) -> str:
    """The page ends with its list of environment variables, whose names stand without quotes."""
    lines = [bullet.replace('`', '', 2) for bullet in bullets]
    new = ''.join(line for line in lines if line.partition(':')[0] + ':' not in page)
    return page.rstrip('\n') + '\n' + new if new else page


def _sections(name: str) -> dict[str, str]:
    parts = re.split(r'(?m)^## (.*)\n', (DOCS / name).read_text(encoding='utf-8'))
    return {title: body.strip() for title, body in zip(parts[1::2], parts[2::2])}
