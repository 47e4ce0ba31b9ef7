"""The three ways to run a PyTorch model: uncompiled, with TorchScript and with XLA."""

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
        """With one rank there is nobody to share them with."""

    def end_step(self) -> None:
        """Every operation has run already."""

    def compilation_report(self, model: nn.Module, python_calls: int, steps: int) -> dict[str, Any]:
        """Count the model's graphs, and the steps in which a graph ran in place of its Python code."""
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
        """XLA runs the Python code at every step, to look its graph up, so its own counts are used."""
        graphs, runs = (
            (self._metrics.metric_data(name) or [0])[0] for name in ("CompileTime", "ExecuteTime")
        )
        return {"compiler": self.name, "graphs": graphs, "compiled_steps": min(runs, steps)}


def choose(*, compiled: bool) -> Eager:
    """A torch_xla that is there but broken must fail the job, so only its absence leads to TorchScript."""
    if not compiled:
        return Eager()
    return Xla() if importlib.util.find_spec("torch_xla") else TorchScript()
