"""Download a DistilBERT from the Hugging Face Hub, or from the mirror in HF_ENDPOINT.

This is a separate program because a test on the local backend may connect only to loopback addresses. It
uses only the standard library because the venv that runs the tests has no client for the Hub.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import urlopen

# The transformers version in AWS's compiler images predates safetensors, so that format is the second choice.
WEIGHTS = {
    "pytorch": ("pytorch_model.bin", "model.safetensors"),
    "tensorflow": ("tf_model.h5", "model.safetensors"),
}


def fetch(model: str, choices: tuple[str, ...], folder: Path) -> None:
    """Download the first of these files that the model has."""
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    for name in choices:
        url = f"{endpoint}/{quote(model)}/resolve/main/{name}"
        try:
            with urlopen(url, timeout=300) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
                if source.length:
                    raise OSError(f"{name} ended {source.length} bytes early")
            return
        except HTTPError as error:
            if error.code not in (401, 403, 404):
                raise
    raise OSError(f"{endpoint} offers no {' or '.join(choices)} for it")


def download(model: str, framework: str, folder: Path) -> None:
    fetch(model, ("config.json",), folder)
    model_type = json.loads((folder / "config.json").read_bytes()).get("model_type")
    if model_type != "distilbert":
        raise ValueError(f"its type is {model_type}")
    for choices in (("vocab.txt",), ("tokenizer_config.json",), WEIGHTS[framework]):
        fetch(model, choices, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("framework", choices=WEIGHTS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    try:
        download(arguments.model, arguments.framework, arguments.folder)
    except (OSError, ValueError) as error:
        sys.exit(
            f'hub_model: "{arguments.model}" cannot be used: {error}. Check the network, and name a '
            "public DistilBERT, such as distilbert/distilbert-base-uncased."
        )


if __name__ == "__main__":
    main()
