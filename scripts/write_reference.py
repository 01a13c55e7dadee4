"""Print docs/reference.md with its tables of parameters, commands and findings made anew from the code."""

import argparse
import importlib
import inspect
import re
from pathlib import Path

from write_schema import comments_of

from eb_testdeps.cli.main import COMMANDS
from eb_testdeps.model.findings import Code
from eb_testdeps.model.parameters import PARAMETERS

PAGE = Path(__file__).resolve().parent.parent / 'docs/reference.md'
#: The page describes these once, for all commands.
_SHARED_OPTIONS = ('--help', '--format', '--robot-paths', '--sourcepath', '--eb')
#: How a usage line shows argparse's `nargs`.
_REPEATS = {None: '{}', '?': '[{}]', '+': '{}...', '*': '[{}...]'}


def table(head, rows):
    lines = [f'| {" | ".join(head)} |', '|---' * len(head) + '|']
    for row in rows:
        cells = [cell.replace('|', '\\|') for cell in row]
        lines.append(f'| {" | ".join(cells)} |')
    return '\n'.join(lines)


def parameters():
    rows = []
    for name, help_text in PARAMETERS.items():
        rows.append([f'`{name}`', re.sub(r'\{.*\}', r'`\g<0>`', help_text)])
    return table(['parameter', 'value'], rows)


def commands():
    rows = []
    for name, summary in COMMANDS.items():
        parser = argparse.ArgumentParser()
        importlib.import_module(f'eb_testdeps.cli.{name}').add_arguments(parser)
        usage = [name]
        options = []
        for action in parser._actions:
            if not action.option_strings:
                usage.append(_REPEATS[action.nargs].format(action.metavar))
            elif action.option_strings[-1] not in _SHARED_OPTIONS:
                options.append(f'`{action.option_strings[-1]}`')
        rows.append([f'`{" ".join(usage)}`', summary, ' '.join(options)])
    return table(['command', 'job', 'options'], rows)


def findings():
    """One table for each heading that a comment makes in `Code`."""
    meanings = comments_of(Code)
    parts = re.split(r'^    # (.*)\n', inspect.getsource(Code), flags=re.M)
    tables = []
    for heading, source in zip(parts[1::2], parts[2::2]):
        rows = []
        for name in re.findall(r'^    (\w+) = ', source, re.M):
            rows.append([f'`{Code[name]}`', '/'.join(Code[name].severities), meanings[name]])
        tables.append(table([heading, 'severity', 'meaning'], rows))
    return '\n\n'.join(tables)


def page():
    text = PAGE.read_text()
    for make in (parameters, commands, findings):
        start = f'<!-- {make.__name__}: written by `make docs` -->\n'
        before, rest = text.split(start)
        after = rest[rest.index('<!-- end -->') :]
        text = f'{before}{start}{make()}\n{after}'
    return text


if __name__ == '__main__':
    print(page(), end='')
