"""The lines of a log, however it was saved: compressed, coloured, in UTF-16, or pasted from a web page."""

from __future__ import annotations

import bz2
import codecs
import gzip
import html
import io
import json
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

from eb_testdeps.explain.crash import FATAL
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB
from eb_testdeps.support.text import uncoloured

#: The rest of a longer line is passed over.
MAX_LINE_CHARS = 200_000

_COMPRESSED: dict[bytes, Any] = {b'\x1f\x8b': gzip.open, b'BZh': bz2.open, b'\xfd7zXZ': lzma.open}
# What a table row, a quotation or a CI system's time stamp puts around a line.
_FRAME = re.compile(r'^(?:\|(?: \d+ \|)? |> (?! )|\d{4}-\d\d-\d\dT[\d:.]+Z )|(?: \|)+ *$', re.M)
#: It follows pytest's dots, so a terminal's edge may fall anywhere in it.
_WRAPPED_FATAL = re.compile('\n*'.join(FATAL))
_ENTITY = re.compile(r'&(?:#\d{1,7}|#x[0-9a-fA-F]{1,6}|[a-z]{2,6});')


def log_lines(stream: io.BufferedReader, name: str) -> Iterator[str]:
    """The lines of a log, without their ends. `name` is what errors call it.

    A compressed log that is cut short is read as far as it goes.
    """
    head = stream.peek(8)
    if head.startswith((b'\x28\xb5\x2f\xfd', b'PK\x03\x04')):
        raise InputError(f'{name}: only gzip, bzip2 and xz are read; unpack it and pipe it in')
    source: IO[bytes] = next(
        (opener(stream) for magic, opener in _COMPRESSED.items() if head.startswith(magic)), stream
    )
    decoder, rest = None, ''
    while True:
        try:
            data = source.read1(MIB)  # type: ignore[attr-defined]
        except EOFError:
            data = b''
        except (OSError, lzma.LZMAError, zlib.error) as error:
            raise InputError(f'{name}: cannot be read: {error}') from error
        decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(data))('replace')
        text = decoder.decode(data, final=not data).replace('\r', '\n')
        if data and '\n' not in text:
            rest = (rest + text)[:MAX_LINE_CHARS]
            continue
        whole, _, rest = (rest + (text if data else f'{text}\n')).rpartition('\n')
        yield from (line[:MAX_LINE_CHARS] for line in _plain(whole).split('\n'))
        if not data:
            return


def _plain(text: str) -> str:
    """Text without colours, HTML's entities, Markdown's fences, and what a page has put around its lines."""
    text = uncoloured(text).replace('\xa0', ' ')
    text = _WRAPPED_FATAL.sub(FATAL, text)
    text = text.replace('```', '').replace('ERROR: Build of ', '\nERROR: Build of ')  # which may follow a progress bar
    if '&' in text:
        text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    framed = '\n| ' in text or text.startswith('| ') or '\n> ' in text or 'Z ' in text[:40]
    return _FRAME.sub('', text) if framed else text
