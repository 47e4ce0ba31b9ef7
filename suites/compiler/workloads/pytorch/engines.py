"""Run a PyTorch model in one of three ways: uncompiled, with TorchScript or with XLA."""

from __future__ import annotations

import importlib.util
from typing import Any, Sequence

import torch
from torch import nn


class Eager:
    name = "none"
    amp = torch.cuda.amp

    def __init__(self) -> None:
        self.hardware = "gpu" if torch.cuda.is_available() else "cpu"
        self.device = torch.device("cuda" if self.hardware == "gpu" else "cpu")
        self.rank, self.world_size = 0, 1

    def prepare(self, model: nn.Module, example: Sequence[torch.Tensor]) -> nn.Module:
        return model

    def share_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        """Do nothing, because there is only one rank."""

    def end_step(self) -> None:
        """Do nothing, because every operation has already run."""

    def compilation_report(self, model: nn.Module, python_calls: int, steps: int) -> dict[str, Any]:
        """Count the model's graphs, and the steps that ran a graph instead of the model's Python code."""
        operators = []
        if isinstance(model, torch.jit.ScriptModule):
            operators = [node.kind() for node in model.inlined_graph.nodes()]
        graphs = int("aten::matmul" in operators)
        return {"compiler": self.name, "graphs": graphs, "compiled_steps": steps - python_calls}


class TorchScript(Eager):
    name = "torchscript"

    def prepare(self, model: nn.Module, example: Sequence[torch.Tensor]) -> nn.Module:
        return torch.jit.trace(model, tuple(example), check_trace=False)


class Xla(Eager):
    name = "xla"

    def __init__(self) -> None:
        import torch_xla.amp
        import torch_xla.core.xla_model as xm
        import torch_xla.debug.metrics

        self._xm, self._metrics = xm, torch_xla.debug.metrics
        self.device = xm.xla_device()
        self.hardware = "cpu" if xm.xla_device_hw(self.device) == "CPU" else "gpu"
        self.rank, self.world_size = xm.get_ordinal(), xm.xrt_world_size()
        if self.hardware == "gpu":
            self.amp = torch_xla.amp

    def share_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        self._xm.reduce_gradients(optimizer)

    def end_step(self) -> None:
        self._xm.mark_step()

    def compilation_report(self, model: nn.Module, python_calls: int, steps: int) -> dict[str, Any]:
        """Return XLA's counts of compilations and runs.

        `python_calls` is of no use here, because XLA runs the Python code at every step to look up its
        graph.
        """
        graphs, runs = (
            (self._metrics.metric_data(name) or [0])[0] for name in ("CompileTime", "ExecuteTime")
        )
        return {"compiler": self.name, "graphs": graphs, "compiled_steps": min(runs, steps)}


def choose(*, compiled: bool) -> Eager:
    """Return the engine to train with.

    TorchScript is used only if torch_xla is not installed. An installed but broken torch_xla must fail
    the job.
    """
    if not compiled:
        return Eager()
    return Xla() if importlib.util.find_spec("torch_xla") else TorchScript()
