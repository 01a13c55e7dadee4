"""Observe what the tests see, without importing or running any of their code."""

from __future__ import annotations

import importlib
import os
import sys
from types import ModuleType
from typing import Any, Callable

from .protocol import OBSERVER, Plan, Seen


def module_attribute(module: object, name: str) -> str | None:
    """A string in a module's `__dict__`, or None. Unlike `getattr`, this never makes a lazy module load."""
    if not issubclass(type(module), ModuleType):  # sys.modules may hold anything
        return None
    value = object.__getattribute__(module, '__dict__').get(name)
    if type(value) is not str:
        return None
    return value


class Observer:
    """Reports the tests' variables, the package under test and the backend, each once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._backend_error: str | None = None
        #: A getter for each field of `Seen` that has not been reported yet. It returns None until it knows the value.
        self._pending: dict[str, Callable[[], Any]] = {
            'variables': self._get_variables,
            'imported': self._get_imported_package,
        }
        if plan.has_observer:
            self._observe_backend = importlib.import_module(f'.{OBSERVER}', __package__).observe
            self._pending['backend'] = self._get_backend
            self._pending['observer_fault'] = lambda: self._backend_error

    def poll(self) -> Seen | None:
        """An event with whatever has become known since the last call; None if nothing has."""
        values = {}
        for field, getter in self._pending.items():
            value = getter()
            if value is not None:
                values[field] = value
        if not values:
            return None
        for field in values:
            del self._pending[field]
        return Seen(**values)

    def _get_variables(self) -> dict[str, str]:
        return self._plan.variables.pick(os.environ)

    def _get_imported_package(self) -> dict[str, Any] | None:
        module = sys.modules.get(self._plan.package)
        if module is None:
            return None
        return {'version': module_attribute(module, '__version__'), 'path': module_attribute(module, '__file__')}

    def _get_backend(self) -> Any:
        try:
            backend = self._observe_backend()
            if not backend:
                return backend
            return {
                'platform': str(backend['platform']).lower(),
                'devices': [str(device) for device in backend.get('devices', ())],
                'errors': {str(name): str(text) for name, text in backend.get('errors', {}).items()},
            }
        except Exception as error:  # a test may have mocked what the observer looks at, so the next poll asks again
            self._backend_error = repr(error)
            return None
