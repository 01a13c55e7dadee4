"""List and download files as pip is configured to: with its indexes, credentials, certificates and proxy.

pip has no command that fetches a source archive without running its code. So this script uses pip's private modules,
as pip-tools does. Importing those changes how a process logs, which is why it has one of its own.

Each line of standard input is a JSON request, and gets one line as its answer. No answer holds a password.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import sys
from typing import Any

from pip._internal.cli.cmdoptions import make_target_python
from pip._internal.commands import create_command
from pip._internal.utils.misc import redact_auth_from_url

_CHUNK_BYTES = 1 << 20


class FetchError(Exception):
    pass


class Pip:
    """pip's view of its indexes, for one version of Python."""

    def __init__(self, python_version: str) -> None:
        command: Any = create_command('download')
        options, _ = command.parse_args(['--no-input', f'--python-version={python_version}'])
        self._session = command._build_session(options)
        self._stock_request = self._session.request
        self._session.request = self._request
        self._finder = command._build_package_finder(options, self._session, make_target_python(options))

    def files(self, name: str) -> list[dict[str, Any]]:
        """The files of a package that suit the Python."""
        files = []
        for candidate in self._finder.find_all_candidates(name):
            link = candidate.link
            files.append({'name': link.filename, 'version': str(candidate.version), 'is_yanked': link.is_yanked})
        return files

    def download(self, name: str, file_name: str, folder: str) -> str:
        links = [candidate.link for candidate in self._finder.find_all_candidates(name)]
        link = next(link for link in links if link.filename == file_name)
        response = self._session.get(link.url_without_fragment, stream=True, headers={'Accept-Encoding': 'identity'})
        if not response.ok:
            raise FetchError(f'{file_name} is listed, but cannot be downloaded (status {response.status_code})')

        path = os.path.join(folder, os.path.basename(file_name))
        digest = hashlib.new(link.hash_name or 'sha256')
        with open(path, 'wb') as file:
            for chunk in iter(lambda: response.raw.read(_CHUNK_BYTES), b''):
                digest.update(chunk)
                file.write(chunk)
        if link.hash and digest.hexdigest() != link.hash:
            os.remove(path)
            raise FetchError(f'{file_name} does not have the checksum that the index states')
        return path

    def _request(self, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        """pip passes over an index that fails, as if that lacked the package. We would then choose a wrong version."""
        shown_url = redact_auth_from_url(url).partition('?')[0]
        try:
            response = self._stock_request(method, url, *args, **kwargs)
        except OSError as error:
            raise FetchError(f'{shown_url} cannot be reached ({type(error).__name__})') from error
        if not response.ok and response.status_code != 404:
            raise FetchError(f'{shown_url} answers with status {response.status_code}')
        return response


def main(python_version: str) -> None:
    logging.disable()
    pip = Pip(python_version)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            answer = {'result': getattr(pip, method)(*arguments)}
        except FetchError as error:
            answer = {'error': str(error)}
        except Exception as error:  # its text may hold a URL with a password
            answer = {'error': f'pip has failed with {type(error).__name__}'}
        print(json.dumps(answer), flush=True)


if __name__ == '__main__':
    main(*sys.argv[1:])
