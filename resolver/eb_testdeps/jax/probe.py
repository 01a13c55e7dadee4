"""Runs in the tests' Python, and prints as JSON whether jax computes on a GPU; and if not, jax's own reason."""

from __future__ import annotations

import json
import logging
import sys
from typing import Any


class Messages(logging.Handler):
    """jax only logs why it passes over a backend or a plugin."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        """Keep a message."""
        self.texts.append(record.getMessage() + (f' {record.exc_info[1]}' if record.exc_info else ''))


def probe() -> dict[str, Any]:
    """jax's backend, and the errors of a first computation."""
    messages = Messages()
    logging.getLogger().addHandler(messages)
    result: dict[str, Any] = {}
    try:
        import jax

        result['platform'] = jax.default_backend()
        if result['platform'] == 'cpu':
            jax.devices('gpu')  # raises, with the reason
        jax.numpy.sin(jax.numpy.ones(2)).block_until_ready()  # on NVIDIA's GPUs, sin needs libdevice
        result['devices'] = [device.device_kind for device in jax.local_devices()]
    except Exception as error:
        result['errors'] = [*messages.texts, f'{type(error).__name__}: {error}']
    return result


if __name__ == '__main__':
    sys.path.append(sys.path.pop(0))
    print('\n' + json.dumps(probe()))
