"""The standard library and markers of a Python that is only on paper, and so cannot be asked."""

from __future__ import annotations

import re
import sys

from eb_testdeps.model.names import version_numbers

_ALWAYS = (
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
_ADDED = {(3, 9): 'graphlib zoneinfo', (3, 11): 'tomllib', (3, 14): 'annotationlib compression', (3, 15): 'profiling'}
_REMOVED = {
    (3, 9): 'dummy_threading',
    (3, 10): 'formatter parser symbol',
    (3, 11): 'binhex',
    (3, 12): 'asynchat asyncore distutils imp smtpd',
    (3, 13): 'aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib ossaudiodev pipes sndhdr '
    'spwd sunau telnetlib uu xdrlib',
}


def version_tuple(version: str) -> tuple[int, ...]:
    """The first two numbers of a version."""
    return version_numbers(version)[:2]


def standard_library(version: str) -> frozenset[str]:
    """The top-level modules that come with that Python."""
    wanted = version_tuple(version)
    parts = [names for since, names in _ADDED.items() if wanted >= since]
    parts += [names for until, names in _REMOVED.items() if wanted < until]
    # Private modules are too many to list by version; ours are near enough.
    private = [name for name in getattr(sys, 'stdlib_module_names', sys.builtin_module_names) if name.startswith('_')]
    return frozenset([*' '.join([_ALWAYS, *parts]).split(), *private])


def was_ever_standard(module: str) -> bool:
    """Whether only some versions of Python have a module."""
    return any(module in names.split() for names in (*_ADDED.values(), *_REMOVED.values()))


def removed_in(module: str) -> str | None:
    """The version of Python that dropped a module."""
    return next((f'{until[0]}.{until[1]}' for until, names in _REMOVED.items() if module in names.split()), None)


def markers_for(version: str) -> dict[str, str]:
    """The environment markers that follow from Python's version."""
    full = '.'.join([*re.findall(r'\d+', version), '0', '0'][:3])
    return {'python_version': full.rpartition('.')[0], 'python_full_version': full, 'implementation_version': full}
