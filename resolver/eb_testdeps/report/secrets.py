"""Take secrets out of a report that is to be published. A failing test may print any variable that it has."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping

from eb_testdeps.inside.protocol import Secrets

#: A word, so that it has no effect in Markdown.
_MASK = 'HIDDEN'
#: A shorter value, such as `1` or `true`, is no secret, whatever its variable is called.
_MIN_LENGTH = 6
#: pytest and our reports shorten long values, so each piece of this length is hidden by itself.
_PIECE_LENGTH = 8
#: Markdown and `repr` put these into a value. They are passed over in the search, and stay in the text.
_QUOTING = '`\\'
_PASSWORD_IN_URL = re.compile(r'(?<=://)[^\s/`]+(?=@)')
#: A word that is long enough to be a token. Paths are left out, because EasyBuild takes many of them for keys.
_LONG_WORD = re.compile(r'(?<![\w/])[\w.+-]{16,}(?![\w/])')
_NAME = re.compile(r'\w+(?:\.py\b)?')
#: A module such as PAPI or keyring has a secret word in the names of these variables.
_MODULE_CONTENTS = ('EBVERSION', 'EBEXTSLIST')


class SecretFilter:
    """Hides the values of secret variables, words that look like tokens, and the passwords in URLs."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._paths: set[str] = set()
        self._pieces: set[str] = set()
        self._values: set[str] = set()
        self._public_names: set[str] = set()

    def add_public_names(self, texts: Iterable[str]) -> None:
        """Learn names from the source, such as those of tests. They stay, even if they resemble a part of a secret."""
        for text in texts:
            for name in _NAME.findall(text):
                self._public_names.update([name, name.removesuffix('.py')])

    def add_environment(self, env: Mapping[str, str]) -> None:
        """Learn the secret values of an environment that tests may have had."""
        for name, value in env.items():
            for credentials in _PASSWORD_IN_URL.findall(value):
                self._add_pieces(credentials.rpartition(':')[2])
            if (
                len(value) < _MIN_LENGTH
                or name.startswith(_MODULE_CONTENTS)
                or not self._secrets.is_secret(name, value)
            ):
                continue
            if value.startswith('/') and value.count('/') > 1:
                self._paths.add(value)  # its pieces are those of many harmless paths
            else:
                self._add_pieces(value)

    def hide_in(self, text: str) -> str:
        for path in sorted(self._paths, key=len, reverse=True):
            text = text.replace(path, _MASK)
        text = _PASSWORD_IN_URL.sub(_MASK, text)
        text = _LONG_WORD.sub(self._hide_token, text)
        return self._hide_pieces(text)

    def _add_pieces(self, value: str) -> None:
        self._values.add(value)
        unquoted = ''.join(character for character in value if character not in _QUOTING)
        for line in re.findall(rf'.{{{_MIN_LENGTH},}}', unquoted):
            starts = range(max(len(line) - _PIECE_LENGTH, 0) + 1)
            self._pieces.update(line[start : start + _PIECE_LENGTH] for start in starts)

    def _is_public(self, name: str) -> bool:
        return name in self._public_names and name not in self._values

    def _hide_token(self, word: re.Match[str]) -> str:
        if self._is_public(word[0]):
            return word[0]
        if any(re.fullmatch(pattern, word[0].rstrip('.')) for pattern in self._secrets.values):
            return _MASK
        return word[0]

    def _hide_pieces(self, text: str) -> str:
        positions_searched = [position for position, character in enumerate(text) if character not in _QUOTING]
        unquoted = ''.join(text[position] for position in positions_searched)
        public: set[int] = set()
        for name in _NAME.finditer(text):
            if self._is_public(name[0]):
                public.update(range(*name.span()))

        hidden: set[int] = set()
        for length in {len(piece) for piece in self._pieces}:
            for start in range(len(unquoted) - length + 1):
                if unquoted[start : start + length] not in self._pieces:
                    continue
                piece_positions = positions_searched[start : start + length]
                if not public.issuperset(piece_positions):
                    hidden.update(piece_positions)

        parts = []
        for is_hidden, positions in itertools.groupby(range(len(text)), key=hidden.__contains__):
            if is_hidden:
                parts.append(_MASK)
            else:
                parts.extend(text[position] for position in positions)
        return ''.join(parts)
