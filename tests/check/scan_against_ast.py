"""Hold the scan of imports against this Python's own parser. Usage: scan_against_ast.py FOLDER...

Prints how many files were compared, and then each file for which the two differ.
"""

import ast
import re
import sys
import warnings
from pathlib import Path

from eb_testdeps.check.needs.imports.scan import scan_source
from eb_testdeps.support.files import python_source

NEVER_TAKEN = re.compile(r"(\w+\.)*TYPE_CHECKING|MYPY|False|0|__name__ == '__main__'")


def imports_in(node):
    """The line and the module of each import, apart from those in a branch that is never taken."""
    if isinstance(node, ast.Import):
        yield from ((node.lineno, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield node.lineno, '.' * node.level + (node.module or '')
    children = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and NEVER_TAKEN.fullmatch(ast.unparse(node.test)):
        children = node.orelse
    for child in children:
        if not isinstance(child, ast.expr):
            yield from imports_in(child)


def main(*folders):
    warnings.simplefilter('ignore')
    compared = 0
    differences = []
    for path in (path for folder in folders for path in Path(folder).rglob('*.py') if path.is_file()):
        try:
            expected = set(imports_in(ast.parse(path.read_bytes())))
        except (SyntaxError, ValueError):
            continue
        compared += 1
        text = python_source(path.read_bytes(), str(path))
        found = {(statement.line, statement.module) for statement in scan_source(text).imports}
        # The scan also knows calls that import.
        extra = {(line, module) for line, module in found - expected if not re.search(f'[\'"]{module}[\'"]', text)}
        if expected - found or extra:
            differences.append(f'{path}: lost {sorted(expected - found)[:3]}, made up {sorted(extra)[:3]}')
    print(compared, *differences, sep='\n')


if __name__ == '__main__':
    main(*sys.argv[1:])
