"""Compute DistilBERT's scores in NumPy, as a reference that shares no code with transformers."""

from __future__ import annotations

import math
from typing import Any, Mapping

import numpy as np

_erf = np.vectorize(math.erf)


class DistilBert:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self._config, self._weights = config, weights

    def scores(self, ids: list[int]) -> np.ndarray:
        """Score one sentence without padding.

        A job pads its sentences, so its scores match these only if its attention mask works.
        """
        words = self._weights["distilbert.embeddings.word_embeddings.weight"][ids].astype(np.float64)
        positions = self._weights["distilbert.embeddings.position_embeddings.weight"][: len(ids)]
        states = self._normalize(words + positions, "distilbert.embeddings.LayerNorm")
        for index in range(self._config["n_layers"]):
            layer = f"distilbert.transformer.layer.{index}"
            states = self._normalize(
                states + self._attend(states, f"{layer}.attention"), f"{layer}.sa_layer_norm"
            )
            hidden = self._linear(states, f"{layer}.ffn.lin1")
            change = self._linear(hidden * (1 + _erf(hidden / math.sqrt(2))) / 2, f"{layer}.ffn.lin2")
            states = self._normalize(states + change, f"{layer}.output_layer_norm")
        return self._linear(np.maximum(self._linear(states[0], "pre_classifier"), 0), "classifier")

    def _attend(self, states: np.ndarray, name: str) -> np.ndarray:
        head_shape = (len(states), self._config["n_heads"], -1)
        query, key, value = (self._linear(states, f"{name}.{part}_lin").reshape(head_shape) for part in "qkv")
        similarity = np.einsum("qhd,khd->hqk", query, key) / math.sqrt(query.shape[-1])
        attention = np.exp(similarity - np.logaddexp.reduce(similarity, axis=-1, keepdims=True))
        return self._linear(
            np.einsum("hqk,khd->qhd", attention, value).reshape(states.shape), f"{name}.out_lin"
        )

    def _linear(self, values: np.ndarray, name: str) -> np.ndarray:
        return values @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalize(self, values: np.ndarray, name: str) -> np.ndarray:
        centred = values - values.mean(axis=-1, keepdims=True)
        scaled = centred / np.sqrt(centred.var(axis=-1, keepdims=True) + 1e-12)
        return scaled * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
