"""What a run ran on, for `environment.json`."""

import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from experiments.core import source_code
from experiments.core.json_values import JsonObject
from experiments.runs.folder import Run
from experiments.runs.identity import Identity

PACKAGES = (
    "experiments",
    "tensorflow",
    "tf-keras",
    "tf-models-official",
    "tokenizers",
    "numpy",
    "hydra-core",
)


def record(run: Run, identity: Identity, details: JsonObject) -> None:
    """Describes this start. Those before it move under `earlier`."""
    earlier = []
    if previous := run.read_if_sound("environment.json"):
        del previous["format"]
        earlier = [*previous.pop("earlier"), previous]
    ours = source_code.PACKAGE.parents[1]
    theirs = dict.fromkeys(
        module.file.parent for module in source_code.users_modules_from(identity.users_modules)
    )
    run.write(
        "environment.json",
        {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": shlex.join(sys.orig_argv),
            "git_commit": _git_commit(ours) if (ours / ".git").exists() else None,
            "your_git_commit": next(filter(None, map(_git_commit, theirs)), None),
            "versions": {"python": platform.python_version()} | {name: _version(name) for name in PACKAGES},
            "platform": platform.platform(),
            **details,
            "fingerprints": {
                "code": identity.code,
                "our_code": source_code.of_packages(),
                "data": identity.data,
                "weights": identity.weights,
            },
            "earlier": earlier,
        },
    )


def _version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _git_commit(folder: Path) -> str | None:
    """Of the repository that the folder lies in, with `-dirty` if that has uncommitted changes."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return None
