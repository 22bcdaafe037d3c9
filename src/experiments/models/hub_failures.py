"""Says why the Hub did not provide a model, and what to do about it."""

from experiments.config.schema import EncoderConfig

LOG_IN = "log in with `hf auth login`, or put an access token in the variable HF_TOKEN"


def explanation(model: EncoderConfig, error: Exception) -> str:
    from huggingface_hub import constants, errors, get_token

    name, page = f"model.source={model.source}", f"{constants.ENDPOINT}/{model.source}"
    cause = _root(error)
    status = _status(error)
    if isinstance(cause, errors.GatedRepoError):
        if status == 401:
            return f"{name} is a gated model. Ask for access at {page}, and then {LOG_IN}."
        return f"{name} is a gated model, and your account has no access to it yet. Ask for access at {page}"
    if isinstance(cause, errors.RepositoryNotFoundError):
        access = "check that your token may read it" if get_token() else LOG_IN
        return (
            f"{name} is not a folder here, and the Hub shows no model of that name.\n"
            f"If the model is private, {access}. Otherwise check the spelling."
        )
    if is_refusal(error):
        return f"{name}: the Hub refused access (HTTP {status}). Your token may have expired, so {LOG_IN}."
    if isinstance(cause, errors.RevisionNotFoundError):
        return (
            f"model.revision={model.revision}: {model.source} has no such branch, tag or commit. See {page}"
        )
    if isinstance(cause, errors.RemoteEntryNotFoundError):
        return f"{name} has no config.json on the Hub, so it is not a model for Transformers. See {page}"
    if isinstance(cause, OSError) and cause.filename:
        return (
            f"{name}: cannot write {cause.filename} in the Hub's cache ({cause.strerror}). "
            "Set the variable HF_HOME to a folder with room that you may write in."
        )
    other = "distilbert" if "MiniLM" in model.source else "minilm"
    return (
        f"{name} is not a folder here, and the Hub did not provide it: {outage(error)}.\n"
        f"Try again when the Hub can be reached, pass a folder that holds the model, or try model={other}."
    )


def is_refusal(error: Exception) -> bool:
    return _status(error) in (401, 403)


def outage(error: Exception) -> str:
    """Why there was no answer, in a few words."""
    from huggingface_hub.errors import OfflineModeIsEnabled

    cause = _root(error)
    if isinstance(cause, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    if status := _status(error):
        return f"it answered with HTTP {status}" + ", for too many requests" * (status == 429)
    return (str(cause).strip() or "it gave no reason").splitlines()[0][:200].rstrip(".")


def _status(error: Exception) -> int | None:
    return getattr(getattr(_root(error), "response", None), "status_code", None)


def _root(error: Exception) -> BaseException:
    """The client reports most failures as a file that its cache lacks."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error
