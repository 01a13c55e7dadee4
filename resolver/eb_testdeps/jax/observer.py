"""Report the backend that jax uses in a test process, without importing jax or starting a backend."""

from __future__ import annotations

import sys
from typing import Any


def observe() -> dict[str, Any] | None:
    """The platform, devices and errors of jax's default backend; None until a test has started one."""
    bridge = sys.modules.get('jax._src.xla_bridge')
    backend = getattr(bridge, '_default_backend', None)  # the public jax.default_backend() would start one
    if backend is None:
        return None
    return {
        'platform': backend.platform,
        'devices': [device.device_kind for device in backend.local_devices()],
        'errors': getattr(bridge, '_backend_errors', {}),
    }
