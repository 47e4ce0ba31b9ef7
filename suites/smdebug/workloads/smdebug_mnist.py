"""Train on the digits under a smdebug hook, then read back what the hook saved.

Every host writes `<host>.json` in the model folder. The host that trains also writes `training.json` and
`saved.npz` there.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import host
import numpy as np
import smdebug
import smdebug.pytorch as smd
import torch
from convnet import ConvNet, train_step
from digits import read_mnist
from loss_rule import apply_rule
from saved_tensors import export, finished_trial, trial_fingerprints


def parse_arguments() -> argparse.Namespace:
    # Nothing has a default, so a hyperparameter that is lost on the way cannot go unnoticed.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--save-steps", help="comma-separated; without it, SageMaker configures the hook")
    parser.add_argument("--patience", type=int, help="apply the loss rule, which waits this many steps")
    parser.add_argument("--train-group", help="the only instance group that trains")
    return parser.parse_args()


def report_host() -> None:
    env = host.training_env()
    channels = [Path(folder) for folder in env["channel_input_dirs"].values()]
    host.report(
        env["current_host"],
        group=env["current_instance_group"],
        instance_type=env["current_instance_type"],
        groups=env["instance_groups_dict"],
        input_files=sorted(path.name for folder in channels for path in folder.glob("*")),
    )


def make_hook(save_steps: str | None) -> smd.Hook:
    if save_steps is None:
        return smd.Hook.create_from_json_file()
    return smd.Hook(
        out_dir=str(host.output_dir() / "tensors"),
        save_config=smd.SaveConfig(save_steps=[int(step) for step in save_steps.split(",")]),
        include_collections=["losses", "weights", "biases", "gradients"],
    )


def train(arguments: argparse.Namespace, hook: smd.Hook) -> ConvNet:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # The test expects full single precision.
    model, criterion = ConvNet().to(arguments.device), torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=arguments.learning_rate)
    hook.register_module(model)
    hook.register_loss(criterion)
    digits, size = read_mnist(host.channel("training")).train, arguments.batch_size
    for step in range(arguments.steps):
        loss = train_step(model, criterion, optimizer, digits.take(range(step * size, (step + 1) * size)))
        print(f"step {step}: loss {loss:.6f}")
    hook.close()
    return model


def main() -> None:
    arguments, env = parse_arguments(), host.training_env()
    report_host()
    if arguments.train_group not in (None, env["current_instance_group"]):
        print("This host is not in the training group")
        return
    hook = make_hook(arguments.save_steps)
    model = train(arguments, hook)
    weights = {name: values.cpu().numpy() for name, values in model.state_dict().items()}
    np.savez(host.model_dir() / "model.npz", **weights)
    with finished_trial(Path(hook.out_dir)) as trial:
        host.report(
            "training",
            host=env["current_host"],
            device=next(model.parameters()).device.type,
            versions={"torch": torch.__version__, "smdebug": smdebug.__version__},
            hook_dir=hook.out_dir,
            files=trial_fingerprints(Path(trial.path)),
            collections=export(trial, host.model_dir() / "saved.npz"),
            rule=apply_rule(trial, arguments.patience) if arguments.patience else None,
        )


if __name__ == "__main__":
    main()
