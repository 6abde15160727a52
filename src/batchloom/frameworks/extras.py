"""Importing a framework, which is an optional dependency."""

from importlib import import_module
from typing import Any


def framework(name: str, user: str) -> Any:
    """The module `name`, which `user` needs. The extra that installs it has the same name."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        message = f"{user} needs {name}, which is not installed. Run: pip install 'batchloom[{name}]'"
        raise ModuleNotFoundError(message, name=name) from None
