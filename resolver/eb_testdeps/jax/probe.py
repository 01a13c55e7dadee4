"""A script for the tests' Python that prints, as JSON, whether jax computes on a GPU and if not, why not."""

from __future__ import annotations

import json
import logging
import sys
from typing import Any


class WarningCollector(logging.Handler):
    """Keeps logged warnings, which are the only place where jax says why it skips a backend or a plugin."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.exc_info:
            message += f' {record.exc_info[1]}'
        self.messages.append(message)


def probe() -> dict[str, Any]:
    """Try a first computation, and return the fields of a `Probed`."""
    collector = WarningCollector()
    logging.getLogger().addHandler(collector)
    result: dict[str, Any] = {}
    try:
        import jax

        result['platform'] = jax.default_backend()
        if result['platform'] == 'cpu':
            jax.devices('gpu')  # raises, with the reason
        jax.numpy.sin(jax.numpy.ones(2)).block_until_ready()  # on NVIDIA's GPUs, sin needs libdevice
        result['devices'] = [device.device_kind for device in jax.local_devices()]
    except Exception as error:
        result['errors'] = [*collector.messages, f'{type(error).__name__}: {error}']
    return result


if __name__ == '__main__':
    # Python has put this script's folder first on the import path, where it could shadow a module.
    sys.path.append(sys.path.pop(0))
    # The caller reads the last line, and jax may have left a line unfinished.
    print('\n' + json.dumps(probe()))
