"""Finds the files of a pretrained model: in a directory, in the Hugging Face hub's local cache, or by download."""

import contextlib
import os
from functools import cache
from pathlib import Path

from stackyard.digest import hash_file, hash_values
from stackyard.errors import UserError

_TOKENIZER_CONFIG = "tokenizer_config.json"
_VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "spm.model")
_WEIGHTS_FILE = "model.safetensors"  # Other formats are pickles, which can run code when they are loaded.


def find_cached_file(model: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(model, name)
    return Path(path) if isinstance(path, str) else None


def fetch_file(model: str, name: str) -> Path:
    """Return the file `name` of the hub repository `model`. A cached file is used without contacting the hub."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import hf_hub_download

        return find_cached_file(model, name) or Path(hf_hub_download(model, name, etag_timeout=3))
    except Exception as error:
        raise UserError(
            f"The pretrained model '{model}' is not a directory, and its file {name} cannot be downloaded "
            f"({type(error).__name__}). Check the name, or set it to a directory that holds the model."
        ) from None


@cache
def locate_checkpoint(model: str) -> Path:
    """Return the directory with the configuration and the safetensors weights of the Transformers model `model`."""
    if (directory := Path(model).expanduser()).is_dir():
        if not (directory / "config.json").is_file() or not any(directory.glob("*.safetensors")):
            raise UserError(f"The model directory {model} needs config.json and a .safetensors file.")
        return directory
    configuration = fetch_file(model, "config.json")
    if "chronos_config" not in configuration.read_text("utf-8") and not find_cached_file(model, _TOKENIZER_CONFIG):
        for name in _VOCABULARY_FILES:
            with contextlib.suppress(UserError):  # Each tokenizer has only some of these files.
                fetch_file(model, name)
        if not any(find_cached_file(model, name) for name in _VOCABULARY_FILES):
            fetch_file(model, _VOCABULARY_FILES[0])  # This reports the cause.
        fetch_file(model, _TOKENIZER_CONFIG)  # It is last, so its presence shows that the tokenizer is complete.
    return fetch_file(model, _WEIGHTS_FILE).parent


@cache
def hash_checkpoint(model: str) -> str:
    """Return a hash of the content of `model`'s configuration and weights."""
    directory = locate_checkpoint(model)
    paths = [directory / "config.json", *sorted(directory.glob("*.safetensors"))]
    # The hub's cache names each file by its hash, which saves reading hundreds of megabytes in every command.
    targets = [path.resolve() for path in paths]
    return hash_values([target.name if target.parent.name == "blobs" else hash_file(target) for target in targets])


def require_checkpoint(model: str, revision: str | None) -> Path:
    """Return `locate_checkpoint(model)`, after checking that its hash is still `revision`."""
    if revision and hash_checkpoint(model) != revision:
        raise UserError(f"The pretrained model '{model}' has changed since this member was trained. Train it again.")
    return locate_checkpoint(model)
