"""A local stand-in for GitHub, with one pull request. It keeps the gists and the comments that eb posts."""

import contextlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlparse

from support import write

MAX_COMMENT = 65_536


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlparse(self.path).path
        if path.endswith('/branches'):
            self.answer([{'name': 'develop', 'commit': {'sha': 'a' * 40}}])
        elif path.endswith('.tar.gz'):
            self.answer(self.server.archive())
        elif 'diff' in self.headers.get('Accept', ''):
            self.answer(self.server.diff())
        else:
            self.answer({'merged': True, 'state': 'closed', 'base': {'ref': 'develop'}, 'diff_url': '1.diff'})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers['Content-Length'])))
        if 'files' in body:
            self.server.gists += [file['content'] for file in body['files'].values()]
        elif len(body['body']) > MAX_COMMENT:
            return self.answer({}, 422)
        else:
            self.server.comments.append(body['body'])
        return self.answer({'html_url': 'GIST'}, 201)

    def answer(self, content, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


class GitHub(HTTPServer):
    """`options` and `env` make eb test the pull request and upload its report. `hooks` is more for its hooks file."""

    def __init__(self, folder, easyconfigs, hooks):
        super().__init__(('127.0.0.1', 0), Handler)
        self.gists = []
        self.comments = []
        self.files = {f'easybuild/easyconfigs/x/x/{path.name}': path for path in easyconfigs}
        address = f'http://127.0.0.1:{self.server_port}'
        redirect = 'from easybuild.tools import github\n'
        redirect += f'github.GITHUB_API_URL = github.GITHUB_URL = github.GITHUB_RAW = {address!r}\n'
        write(folder, {'keyring/__init__.py': 'def get_password(*_): return "stand-in"', 'hooks.py': redirect + hooks})
        self.env = {'PYTHONPATH': folder, 'no_proxy': '127.0.0.1'}
        self.options = ['--from-pr=1', '--upload-test-report', '--github-user=admin', f'--hooks={folder}/hooks.py']

    def archive(self):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode='w:gz') as archive:
            for name, path in self.files.items():
                archive.add(path, f'easybuild-easyconfigs-develop/{name}')
        return data.getvalue()

    def diff(self):
        added = 'diff --git a/{0} b/{0}\n--- /dev/null\n+++ b/{0}\n@@ -0,0 +1 @@\n+\n'
        return ''.join(added.format(name) for name in self.files).encode()


@contextlib.contextmanager
def pull_request(folder, *easyconfigs, hooks='from eb_testdeps.eb.hooks import *\n'):
    with GitHub(folder / 'github', easyconfigs, hooks) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
