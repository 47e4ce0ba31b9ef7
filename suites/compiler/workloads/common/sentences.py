"""Read the classifier's two channels.

`model` holds a model in the form that transformers saves, and `training` holds the sentences.
"""

from __future__ import annotations

import json
from typing import Iterator, NamedTuple

import host
import numpy as np
from transformers import DistilBertConfig, DistilBertTokenizer

# Every batch has the same length, because a compiler builds a new graph for each new shape.
TOKENS = 16


class Sentences(NamedTuple):
    ids: np.ndarray
    mask: np.ndarray
    labels: np.ndarray

    def batches(self, size: int, count: int) -> Iterator[Sentences]:
        for start in range(0, size * count, size):
            rows = np.arange(start, start + size) % len(self.labels)
            yield Sentences(*(values[rows] for values in self))


def read_sentences(split: str) -> Sentences:
    texts, labels = zip(*json.loads((host.channel("training") / f"{split}.json").read_text()))
    tokenizer = DistilBertTokenizer.from_pretrained(str(host.channel("model")))
    encoded = tokenizer(list(texts), padding="max_length", truncation=True, max_length=TOKENS)
    return Sentences(*map(np.array, (encoded["input_ids"], encoded["attention_mask"], labels)))


def read_config() -> DistilBertConfig:
    """Return the model's config with dropout turned off.

    Compiled and uncompiled code draw different random numbers, so dropout would make their results
    differ.
    """
    return DistilBertConfig.from_pretrained(
        str(host.channel("model")), num_labels=2, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
    )


def is_pretrained() -> bool:
    return any(path.suffix in (".bin", ".h5", ".safetensors") for path in host.channel("model").iterdir())


def save_evaluation(test: Sentences, scores: np.ndarray, weights: dict[str, np.ndarray]) -> None:
    """Save the reloaded model's test scores, and its weights in PyTorch's names and layout."""
    np.savez(host.model_dir() / "evaluation.npz", ids=test.ids, mask=test.mask, scores=scores)
    np.savez(host.model_dir() / "weights.npz", **weights)
