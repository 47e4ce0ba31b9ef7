"""Fine-tune a DistilBERT sequence classifier in PyTorch, save it, load it again and evaluate it."""

from __future__ import annotations

import os

# Without this, transformers also imports TensorFlow if it is installed.
os.environ["USE_TORCH"] = "1"

import argparse
import hashlib
import itertools
from typing import Any

import engines
import host
import job
import sentences
import torch
import transformers
from fingerprints import fingerprints
from torch import nn
from transformers import DistilBertForSequenceClassification as Classifier


class Scores(nn.Module):
    """A wrapper whose inputs and outputs are only tensors, as tracing requires. It counts its calls."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier
        self.calls = 0

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        self.calls += 1
        return self.classifier(ids, attention_mask=mask, return_dict=False)[0]


def make_classifier() -> Classifier:
    torch.manual_seed(0)
    config = sentences.read_config()
    if sentences.is_pretrained():
        return Classifier.from_pretrained(str(host.channel("model")), config=config)
    return Classifier(config)


def train(classifier: Classifier, engine: engines.Eager, arguments: argparse.Namespace) -> dict[str, Any]:
    all_batches = sentences.read_sentences("train").batches(
        arguments.batch_size, arguments.steps * engine.world_size
    )
    rank_batches = itertools.islice(all_batches, engine.rank, None, engine.world_size)
    batches = [[torch.from_numpy(values).to(engine.device) for values in batch] for batch in rank_batches]
    source, use_float16 = Scores(classifier.to(engine.device)).train(), engine.hardware == "gpu"
    # Tracing would record a cached cast as a constant, and the weight it came from would not be trained.
    autocast = torch.cuda.amp.autocast(enabled=use_float16, cache_enabled=False)
    with autocast:
        model = engine.prepare(source, batches[0][:2])
    optimizer = torch.optim.Adam(source.parameters(), lr=arguments.learning_rate)
    scaler = engine.amp.GradScaler(init_scale=1024, enabled=use_float16)
    source.calls, losses = 0, []
    for ids, mask, labels in batches:
        optimizer.zero_grad()
        with autocast:
            scores = model(ids, mask)
            loss = nn.functional.cross_entropy(scores.float(), labels)
        scaler.scale(loss).backward()
        engine.share_gradients(optimizer)
        scaler.step(optimizer)
        scaler.update()
        engine.end_step()
        losses.append(loss.item())
    precision = str(scores.dtype).rpartition(".")[2]
    return {
        "losses": losses,
        "precision": precision,
        **engine.compilation_report(model, source.calls, len(batches)),
    }


def save_and_evaluate(classifier: Classifier) -> dict[str, str]:
    folder, test = host.model_dir() / "model", sentences.read_sentences("test")
    classifier.save_pretrained(str(folder))
    loaded = Classifier.from_pretrained(str(folder)).eval()
    with torch.no_grad():
        scores = Scores(loaded)(torch.from_numpy(test.ids), torch.from_numpy(test.mask))
    weights = {name: values.numpy() for name, values in loaded.state_dict().items()}
    sentences.save_evaluation(test, scores.numpy(), weights)
    return fingerprints(folder)


def main() -> None:
    arguments, engine = job.parse_arguments(__doc__), engines.choose(compiled=bool(job.compiler_setting()))
    classifier = make_classifier()
    results = train(classifier, engine, arguments)
    weights = nn.utils.parameters_to_vector(classifier.cpu().parameters()).detach().numpy()
    host.report(
        f"rank_{engine.rank}",
        host=host.training_env()["current_host"],
        weights=hashlib.sha256(weights).hexdigest(),
        **results,
    )
    if engine.rank == 0:
        job.report(
            arguments,
            device=engine.hardware,
            world_size=engine.world_size,
            pretrained=sentences.is_pretrained(),
            versions={"torch": torch.__version__, "transformers": transformers.__version__},
            files=save_and_evaluate(classifier),
            **results,
        )


def _mp_fn(index: int) -> None:
    """Run one rank. Under the `pytorchxla` distribution, the toolkit calls this in one process per GPU."""
    main()


if __name__ == "__main__":
    main()
