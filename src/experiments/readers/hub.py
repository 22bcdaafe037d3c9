"""Downloads public data sets from the Hugging Face Hub."""

import fnmatch
import os
import sys
import tempfile
from collections.abc import Collection, Mapping
from typing import NamedTuple

from experiments.config.schema import Config
from experiments.core import fingerprints, storage
from experiments.core.console import log
from experiments.core.errors import UserError

ASK_ABOVE_BYTES = 5e9


class HubSet(NamedTuple):
    repository: str
    patterns: Mapping[str, str]  # of each split's files
    instead: str  # what to pass when the Hub cannot be used
    optional: Collection[str] = ()  # the splits that may be absent
    has_test_labels: bool = True


def download(hub_set: HubSet, names: Collection[str], config: Config) -> dict[str, tuple[str, ...]]:
    """The files of each split that starts with one of `names`. They are fetched once, into the cache."""
    import huggingface_hub as hub

    repository, patterns, instead, optional, _ = hub_set

    def fetched(name: str) -> str:
        return storage.join(config.cache, "datasets", repository, name)

    def list_files() -> dict[str, list[tuple[str, int]]]:
        if config.data.download is False:
            raise UserError(f"No data was given, and data.download=false. Pass {instead}.")
        tree = hub.HfApi().list_repo_tree(repository, repo_type="dataset", recursive=True)
        files = sorted((entry.path, entry.size) for entry in tree if isinstance(entry, hub.hf_api.RepoFile))
        by_split = {
            split: [f for f in files if fnmatch.fnmatch(f[0], glob)] for split, glob in patterns.items()
        }
        by_split = {split: matches for split, matches in by_split.items() if matches or split not in optional}
        if not all(by_split.values()) or any(".." in name.split("/") for name, _ in files):
            raise FileNotFoundError("its files are not laid out as expected")
        return by_split

    try:
        published = fingerprints.remembered(config.cache, ["hub listing", repository, patterns], list_files)
        listing = {split: files for split, files in published.items() if split.startswith(tuple(names))}
        sizes = {name: size for files in listing.values() for name, size in files}
        missing = {
            name: size for name, size in sizes.items() if not _is_fetched(fetched(name), size, config.cache)
        }
        if missing:
            _agree_to_download(repository, sum(missing.values()), config.data.download, instead)
        for name in missing:
            _fetch(repository, name, fetched(name))
            fingerprints.record_whole(fetched(name), config.cache)
    except UserError:
        raise
    except Exception as error:  # the Hub's client raises its own errors and those of its HTTP library
        cause = str(error).strip().splitlines()[0][:200] if str(error).strip() else "it gave no reason"
        raise UserError(f"Could not download {repository} from the Hub: {cause}\nPass {instead}.") from error
    return {split: tuple(fetched(name) for name, _ in files) for split, files in listing.items()}


def _is_fetched(path: str, size: int, cache: str) -> bool:
    if not (storage.exists(path) and storage.stamp(path)[0] == size):
        return False
    if not storage.exists(f"{path}.whole"):  # an earlier release fetched it
        fingerprints.record_whole(path, cache)
    return fingerprints.is_whole(path, cache)


def _fetch(repository: str, name: str, target: str) -> None:
    from huggingface_hub import hf_hub_download

    with storage.replacing(target) as draft, tempfile.TemporaryDirectory(dir=storage.parent(draft)) as folder:
        os.replace(hf_hub_download(repository, name, repo_type="dataset", local_dir=folder), draft)


def _agree_to_download(repository: str, size: int, answer: bool | None, instead: str) -> None:
    amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
    if answer is None and size > ASK_ABOVE_BYTES:
        if not (sys.stdin and sys.stdin.isatty()):
            raise UserError(
                f"{repository} is {amount}. Add data.download=true to fetch it, or pass {instead}."
            )
        print(f"{repository} is {amount}. Download it? [y/N] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline().strip().lower() in ("y", "yes")
    if answer is False:
        raise UserError(f"{repository} ({amount}) was not downloaded. Pass {instead}.")
    log.info("Downloading %s from the Hub (%s).", repository, amount)
