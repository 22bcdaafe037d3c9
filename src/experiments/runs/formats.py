"""The version of what a run stores. A change to any stored file raises it, and migrates here."""

from typing import Any

from experiments.errors import UserError

CURRENT = 1


def checked(stored: dict[str, Any], path: str) -> dict[str, Any]:
    if stored["format"] > CURRENT:
        raise UserError(f"{path} has format {stored['format']}, from a later release. Upgrade to open it.")
    return stored
