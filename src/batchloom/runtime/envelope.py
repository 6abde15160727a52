"""What every saved state has around its values: a format, a version and a checksum."""

import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class UnusableState(ValueError):
    """No loader could go on from it, whatever its data."""


def checksum(state: Mapping[str, Any]) -> int:
    values = {name: value for name, value in state.items() if name != "crc"}
    return zlib.crc32(json.dumps(values, sort_keys=True, default=repr).encode())


def is_intact(state: Mapping[str, Any]) -> bool:
    return state.get("crc") == checksum(state)


class Envelope(NamedTuple):
    format: str
    version: int
    owner: str
    """What saves such states, for messages."""

    def sealed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        state = {"format": self.format, "version": self.version, **values}
        return state | {"crc": checksum(state)}

    def opened(self, state: Any, intact: Callable[[Mapping[str, Any]], bool] = is_intact) -> Mapping[str, Any]:
        """`state`, if it is whole and of this format in this version or an earlier one."""
        if not isinstance(state, Mapping) or state.get("format") != self.format:
            raise UnusableState(f"this is not the state of a {self.owner}. Pass what its state_dict() returned.")
        if isinstance(version := state.get("version"), int) and version > self.version:
            raise UnusableState(
                f"the state has version {version}, which is newer than this batchloom's {self.version}. Upgrade."
            )
        if not intact(state):
            raise UnusableState(
                "the state is damaged: it is not what state_dict() returned. Use an earlier checkpoint."
            )
        return state
