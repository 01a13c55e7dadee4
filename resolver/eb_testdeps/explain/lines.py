"""Read the lines of a log, however it was saved: compressed, coloured, in UTF-16, or pasted from a web page."""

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

from eb_testdeps.explain.crash import FATAL_ERROR
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB
from eb_testdeps.support.text import uncoloured

#: The rest of a longer line is passed over.
MAX_LINE_CHARS = 200_000

_GZIP_MAGIC = b'\x1f\x8b'
_BZIP2_MAGIC = b'BZh'
_XZ_MAGIC = b'\xfd7zXZ'
_ZSTD_MAGIC = b'\x28\xb5\x2f\xfd'
_ZIP_MAGIC = b'PK\x03\x04'
#: What a table row, a quotation or a CI system's time stamp puts around a line.
_DECORATION = re.compile(r'^(?:\|(?: \d+ \|)? |> (?! )|\d{4}-\d\d-\d\dT[\d:.]+Z )|(?: \|)+ *$', re.M)
#: Python announces a fatal error right behind pytest's dots, so a terminal may wrap the line anywhere in those words.
_WRAPPED_FATAL_ERROR = re.compile('\n*'.join(FATAL_ERROR))
_HTML_ENTITY = re.compile(r'&(?:#\d{1,7}|#x[0-9a-fA-F]{1,6}|[a-z]{2,6});')


def log_lines(stream: io.BufferedReader, name: str) -> Iterator[str]:
    """The lines of a log, without their ends. `name` is what error messages call the log.

    A compressed log that is cut short is read as far as it goes.
    """
    source = _decompressed(stream, name)
    data = _read_chunk(source, name)
    decoder = codecs.getincrementaldecoder(json.detect_encoding(data))(errors='replace')
    unfinished_line = ''
    while data:
        text = decoder.decode(data).replace('\r', '\n')
        if '\n' in text:
            whole_lines, _, unfinished_line = (unfinished_line + text).rpartition('\n')
            yield from _plain_lines(whole_lines)
        else:
            unfinished_line = (unfinished_line + text)[:MAX_LINE_CHARS]
        data = _read_chunk(source, name)
    text = decoder.decode(b'', final=True).replace('\r', '\n')
    yield from _plain_lines(unfinished_line + text)


def _decompressed(stream: io.BufferedReader, name: str) -> io.BufferedIOBase:
    head = stream.peek(8)
    if head.startswith((_ZSTD_MAGIC, _ZIP_MAGIC)):
        raise InputError(f'{name}: only gzip, bzip2 and xz are read; unpack it and pipe it in')
    if head.startswith(_GZIP_MAGIC):
        return gzip.open(stream)
    if head.startswith(_BZIP2_MAGIC):
        return bz2.open(stream)
    if head.startswith(_XZ_MAGIC):
        return lzma.open(stream)
    return stream


def _read_chunk(source: io.BufferedIOBase, name: str) -> bytes:
    try:
        return source.read1(MIB)
    except EOFError:  # the compressed data is cut short
        return b''
    except (OSError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f'{name}: cannot be read: {error}') from error


def _plain_lines(text: str) -> list[str]:
    """The lines of a text, without colours, HTML's entities, Markdown's fences, and what a page has put around them."""
    text = uncoloured(text).replace('\xa0', ' ')
    text = _WRAPPED_FATAL_ERROR.sub(FATAL_ERROR, text)
    text = text.replace('```', '')
    text = text.replace('ERROR: Build of ', '\nERROR: Build of ')  # EasyBuild may print this behind a progress bar
    if '&' in text:
        text = _HTML_ENTITY.sub(lambda match: html.unescape(match[0]), text)
    is_table = text.startswith('| ') or '\n| ' in text
    is_quotation = '\n> ' in text
    has_time_stamps = 'Z ' in text[:40]
    if is_table or is_quotation or has_time_stamps:
        text = _DECORATION.sub('', text)
    return [line[:MAX_LINE_CHARS] for line in text.split('\n')]
