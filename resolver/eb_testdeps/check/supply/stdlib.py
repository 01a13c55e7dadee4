"""The standard library and environment markers of a Python version, for a Python that is not installed yet."""

from __future__ import annotations

import re
import sys

from eb_testdeps.model.names import version_numbers

_IN_ALL_VERSIONS = (
    'abc antigravity argparse array ast asyncio atexit base64 bdb binascii bisect builtins bz2 cProfile calendar '
    'cmath cmd code codecs codeop collections colorsys compileall concurrent configparser contextlib contextvars '
    'copy copyreg csv ctypes curses dataclasses datetime dbm decimal difflib dis doctest email encodings ensurepip '
    'enum errno faulthandler fcntl filecmp fileinput fnmatch fractions ftplib functools gc genericpath getopt '
    'getpass gettext glob grp gzip hashlib heapq hmac html http idlelib imaplib importlib inspect io ipaddress '
    'itertools json keyword linecache locale logging lzma mailbox marshal math mimetypes mmap modulefinder msvcrt '
    'multiprocessing netrc nt ntpath nturl2path numbers opcode operator optparse os pathlib pdb pickle pickletools '
    'pkgutil platform plistlib poplib posix posixpath pprint profile pstats pty pwd py_compile pyclbr pydoc '
    'pydoc_data pyexpat queue quopri random re readline reprlib resource rlcompleter runpy sched secrets select '
    'selectors shelve shlex shutil signal site smtplib socket socketserver sqlite3 sre_compile sre_constants '
    'sre_parse ssl stat statistics string stringprep struct subprocess symtable sys sysconfig syslog tabnanny '
    'tarfile tempfile termios test textwrap this threading time timeit tkinter token tokenize trace traceback '
    'tracemalloc tty turtle turtledemo types typing unicodedata unittest urllib uuid venv warnings wave weakref '
    'webbrowser winreg winsound wsgiref xml xmlrpc zipapp zipfile zipimport zlib '
    '__future__ __main__'
)
_ADDED_IN = {
    (3, 9): 'graphlib zoneinfo',
    (3, 11): 'tomllib',
    (3, 14): 'annotationlib compression',
    (3, 15): 'profiling',
}
_REMOVED_IN = {
    (3, 9): 'dummy_threading',
    (3, 10): 'formatter parser symbol',
    (3, 11): 'binhex',
    (3, 12): 'asynchat asyncore distutils imp smtpd',
    (3, 13): 'aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib ossaudiodev pipes sndhdr '
    'spwd sunau telnetlib uu xdrlib',
}


def version_tuple(version: str) -> tuple[int, ...]:
    """The major and minor number of a version."""
    return version_numbers(version)[:2]


def standard_library(version: str) -> frozenset[str]:
    """The top-level modules that come with a version of Python."""
    python = version_tuple(version)
    modules = _IN_ALL_VERSIONS.split()
    for first_version_with, names in _ADDED_IN.items():
        if python >= first_version_with:
            modules += names.split()
    for first_version_without, names in _REMOVED_IN.items():
        if python < first_version_without:
            modules += names.split()

    # Private modules are too many to list by version. Those of the running Python are near enough.
    running_python = getattr(sys, 'stdlib_module_names', sys.builtin_module_names)
    modules += [name for name in running_python if name.startswith('_')]
    return frozenset(modules)


def is_standard_in_some_versions(module: str) -> bool:
    """Whether a module is in the standard library of some versions of Python, but not of all."""
    return any(module in names.split() for names in (*_ADDED_IN.values(), *_REMOVED_IN.values()))


def removed_in(module: str) -> str | None:
    """The version of Python that dropped a module from the standard library, such as '3.12'."""
    for (major, minor), names in _REMOVED_IN.items():
        if module in names.split():
            return f'{major}.{minor}'
    return None


def markers_for(version: str) -> dict[str, str]:
    """The values of the environment markers that follow from Python's version."""
    numbers = re.findall(r'\d+', version) + ['0', '0']
    full_version = '.'.join(numbers[:3])
    return {
        'python_version': full_version.rpartition('.')[0],
        'python_full_version': full_version,
        'implementation_version': full_version,
    }
