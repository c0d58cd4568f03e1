"""Fetching from Hugging Face, and saying why a download failed."""

from __future__ import annotations

from pathlib import Path

from tfp_uq.errors import gist
from tfp_uq.models.backbones.base import BackboneUnavailable

SCHEME = "hf://"
_PINNED_FILES = ("config.json", "model.safetensors")


def fetched(name: str, preset: str) -> str:
    """What to give KerasHub, which knows no revisions, and takes any failed download for a file that is absent."""
    if not preset.startswith(SCHEME):
        return preset
    if "@" not in preset:
        download(name, preset, "config.json")
        return preset
    paths = [download(name, preset, file) for file in _PINNED_FILES]
    return str(paths[0].parent)


def download(name: str, preset: str, file: str) -> Path:
    """A pinned revision that is in the cache needs no network."""
    repository, _, revision = preset.removeprefix(SCHEME).partition("@")
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, file, revision=revision or None))
    except Exception as error:  # of the hub, of its HTTP library, or of the disk
        raise BackboneUnavailable(
            f"The model '{name}' needs {file} of {preset}, which could not be downloaded: {true_cause(error)}. "
            "You can download the model elsewhere, and pass its folder as --weights."
        ) from error


def true_cause(error: BaseException) -> str:
    """Libraries wrap a failure in advice to check the connection, whatever it was. The first error says what it was."""
    while (status := getattr(getattr(error, "response", None), "status_code", None)) is None:
        if (earlier := error.__cause__ or error.__context__) is None or getattr(error, "errno", None):
            return gist(error).rstrip(".")
        error = earlier
    meaning = {401: "no such model, or it needs a login", 403: "access is refused", 404: "no such model or file"}
    return f"the server answered {status} ({meaning.get(status, 'try again later')})"
