"""Fine-tune a DistilBERT sequence classifier in TensorFlow, save it, load it again and evaluate it."""

from __future__ import annotations

import os

# Without this, transformers also imports PyTorch if it is installed.
os.environ["USE_TF"] = "1"

import re

import host
import job
import numpy as np
import sentences
import tensorflow as tf
import transformers
import xla_training
from fingerprints import fingerprints
from transformers import TFDistilBertForSequenceClassification as Classifier


def make_classifier() -> Classifier:
    config = sentences.read_config()
    if sentences.is_pretrained():
        return Classifier.from_pretrained(str(host.channel("model")), config=config)
    classifier = Classifier(config)
    classifier(classifier.dummy_inputs)  # The first call creates the weights.
    return classifier


def in_pytorch_layout(weight: tf.Variable) -> tuple[str, np.ndarray]:
    _model, *path, kind = re.split(r"/|_\._", weight.name.partition(":")[0])
    name = ".".join([*path, "bias" if kind in ("bias", "beta") else "weight"])
    return name, weight.numpy().T if kind == "kernel" else weight.numpy()


def save_and_evaluate(classifier: Classifier) -> dict[str, str]:
    folder, test = host.model_dir() / "model", sentences.read_sentences("test")
    classifier.save_pretrained(str(folder))
    tf.keras.mixed_precision.set_global_policy("float32")
    with tf.device("CPU"):
        loaded = Classifier.from_pretrained(str(folder))
        scores = loaded(tf.constant(test.ids), attention_mask=tf.constant(test.mask)).logits
    sentences.save_evaluation(test, scores.numpy(), dict(map(in_pytorch_layout, loaded.weights)))
    return fingerprints(folder)


def main() -> None:
    arguments, dump = job.parse_arguments(__doc__), xla_training.start()
    if xla_training.device() == "gpu":
        tf.keras.mixed_precision.set_global_policy("mixed_float16")
    classifier = make_classifier()
    results = xla_training.train(
        classifier,
        lambda ids, mask: classifier(ids, attention_mask=mask, training=True).logits,
        sentences.read_sentences("train").batches(arguments.batch_size, arguments.steps),
        arguments,
        dump,
    )
    job.report(
        arguments,
        pretrained=sentences.is_pretrained(),
        versions={"tensorflow": tf.__version__, "transformers": transformers.__version__},
        files=save_and_evaluate(classifier),
        **results,
    )


if __name__ == "__main__":
    main()
