"""Finds the run that a command means, or names the folder of a new one."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Sequence

from experiments.config.roles import Mark, values_with
from experiments.config.schema import Config
from experiments.core import storage
from experiments.core.console import log
from experiments.core.errors import UserError
from experiments.runs.folder import Run
from experiments.runs.identity import Identity, comparable_settings
from experiments.runs.stored_backbone import tokenizer_of

MAX_NAME_LENGTH = 160


def find_run(config: Config, identities: Sequence[Identity], *, in_sweep: bool) -> Run:
    """Its folder need not exist. A new run gets the first identity, and an earlier one may have any."""
    if config.run:
        _check_is_same(Run(config.run), identities, list(values_with(Mark.LENGTH, config)))
        return Run(config.run)
    identity = identities[0]
    folder = storage.join(config.output_dir, safe_name(config.choices["task"]) or "task")
    ending = f"-{identity.digest[:8]}"
    candidates = []
    for run in [] if config.fresh else _runs_with(identities, folder, ending):
        can_take_over = not in_sweep and not run.is_finished
        # `like=` makes a new run, so it must not find the one that it repeats.
        is_the_model = config.like and storage.name(config.like) == storage.name(run.path)
        if (Identity.stored(run).variant == identity.variant or can_take_over) and not is_the_model:
            candidates.append(run)
    if candidates:
        return max(candidates, key=lambda run: run.read("identity.json")["created"])
    counters = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    unused = (Run(storage.join(folder, _name(config, identity) + counter + ending)) for counter in counters)
    return next(run for run in unused if not run.exists())


def is_complete(run: Run, identities: Sequence[Identity]) -> bool:
    """Whether the run that `find_run` gave has finished, and at the length that is asked for now."""
    return (
        run.exists()
        and run.is_finished
        and Identity.stored(run).digest in {each.digest for each in identities}
    )


def _with_tokenizer(run: Run, stored: Identity) -> Identity:
    """Format 1 stored no fingerprint of it, and making one is too slow to do for every run."""
    if stored.tokenizer or not run.has_asset("tokenizer.json"):
        return stored
    return dataclasses.replace(stored, tokenizer=tokenizer_of(run).fingerprint)


def _check_is_same(run: Run, identities: Sequence[Identity], free_keys: Sequence[str]) -> None:
    if not run.exists():
        return
    stored = _with_tokenizer(run, Identity.stored(run))
    differing = min(
        (
            [words for key, words in each.differences(stored).items() if key not in free_keys]
            for each in identities
        ),
        key=len,
    )
    if differing:
        raise UserError(
            f"The command differs from run={run.path} in:\n  " + "\n  ".join(differing) + "\n"
            "Only trainer.steps and trainer.epochs may change. Leave out run= to start a new run."
        )
    if stored.users_code not in (None, identities[0].users_code):
        log.warning("Your code has changed since this run began. Leave out run= to start a new one with it.")


def _runs_with(identities: Sequence[Identity], folder: str, ending: str) -> list[Run]:
    """A folder keeps the name that an earlier release gave it, so every run's identity is read."""
    digests, wanted, unreadable = {each.digest for each in identities}, identities[0], []

    def matches(run: Run) -> bool:
        try:
            stored = Identity.stored(run)
        except UserError as error:
            if run.path.endswith(ending) and run.exists():  # any other is another command's trouble
                unreadable.append(error)
            return False
        return (
            stored.digest in digests
            and stored.users_code in (None, wanted.users_code)
            and run.exists()
            and _with_tokenizer(run, stored).tokenizer in (None, wanted.tokenizer)
        )

    names = [name for name in storage.children(folder) if re.search(r"-[0-9a-f]{8}$", name)]
    runs = [Run(storage.join(folder, name)) for name in names]
    found = list(itertools.compress(runs, list(storage.overlapped(matches, runs))))
    if unreadable and not found:
        raise unreadable[0]
    return found


def safe_name(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9._-]+", "_", plain).strip("._-")[:40]


def _name(config: Config, identity: Identity) -> str:
    """The model, then whatever the command set that bears on the result."""
    values = comparable_settings(config)
    source = values["model.source"] if "model.source" in config.typed else None
    words = [
        values.get("recipe"),
        values.get("task.name"),
        storage.name(source) if source else values["model"],
    ]
    if config.data.sample or config.data.train:
        words.append(storage.name(config.data.train[0]).split(".")[0] if config.data.train else "sample")
    for key in config.typed:
        if key in ("optimizer", "schedule", "tuning", "strategy", "tag", "trainer.loop", "trainer.precision"):
            words.append(values.get(key))
        elif key in values and key != "task.name" and key in identity.settings | identity.variant:
            value = values[key]
            words.append(f"{key.rpartition('.')[2]}_{f'{value:.4g}' if isinstance(value, float) else value}")
    return "-".join(filter(None, (safe_name(str(word)) for word in words if word)))[:MAX_NAME_LENGTH] or "run"
