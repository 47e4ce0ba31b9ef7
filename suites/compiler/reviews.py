"""Generate one-line reviews, and a tiny DistilBERT to classify them.

A review has the label 1 if its adjective is positive.
"""

from __future__ import annotations

import itertools
import json
import random
from pathlib import Path

_OPENINGS = ("", "honestly", "we thought", "my friends all said")
_SUBJECTS = ("film", "book", "meal", "hotel", "concert", "game", "service", "ending")
_ADVERBS = ("", "really", "quite", "simply")
_ADJECTIVES = (
    ("awful", "boring", "terrible", "dull", "poor", "horrible"),
    ("great", "wonderful", "excellent", "lovely", "superb", "delightful"),
)
_ENDINGS = ("", "last night", "from start to finish")
_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def generate() -> dict[str, list[tuple[str, int]]]:
    """Return (sentence, label) pairs by split. No test sentence appears in the training split."""
    reviews = [
        (" ".join(f"{opening} the {subject} was {adverb} {adjective} {ending}".split()), label)
        for label, adjectives in enumerate(_ADJECTIVES)
        for opening, subject, adverb, adjective, ending in itertools.product(
            _OPENINGS, _SUBJECTS, _ADVERBS, adjectives, _ENDINGS
        )
    ]
    random.Random(0).shuffle(reviews)
    return {"test": reviews[:100], "train": reviews[100:1100]}


def write_sentences(folder: Path) -> None:
    for split, reviews in generate().items():
        (folder / f"{split}.json").write_text(json.dumps(reviews))


def write_tiny_model(folder: Path) -> None:
    """Write a config and a vocabulary but no weights, which the job initialises at random."""
    words = sorted({word for reviews in generate().values() for text, _ in reviews for word in text.split()})
    vocabulary = [*_SPECIAL_TOKENS, *words]
    sizes = {"dim": 32, "hidden_dim": 64, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 16}
    config = {"model_type": "distilbert", "vocab_size": len(vocabulary), "initializer_range": 0.1, **sizes}
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    (folder / "config.json").write_text(json.dumps(config))
