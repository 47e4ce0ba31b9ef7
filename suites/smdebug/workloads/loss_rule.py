"""Define a loss-not-decreasing rule, because smdebug can run rules but does not ship any."""

from __future__ import annotations

import math
from typing import Any

from smdebug.exceptions import RuleEvaluationConditionMet
from smdebug.rules import Rule, invoke_rule
from smdebug.trials.trial import Trial


class LossNotDecreasing(Rule):
    """A rule that fires once `patience` steps pass without the loss falling 10% below its best value."""

    def __init__(self, trial: Trial, patience: int) -> None:
        super().__init__(trial, action_str="")
        (self.loss_name,) = trial.tensor_names(collection="losses")
        self.patience = patience
        self.best_loss, self.best_step = math.inf, 0
        self.steps_seen: list[int] = []

    def invoke_at_step(self, step: int) -> bool:
        loss = self.base_trial.tensor(self.loss_name).value(step).item()
        self.steps_seen.append(step)
        if loss < 0.9 * self.best_loss:
            self.best_loss, self.best_step = loss, step
        return step - self.best_step >= self.patience


def apply_rule(trial: Trial, patience: int) -> dict[str, Any]:
    """Run the rule. Return the steps that smdebug passed to it, and the step at which it fired, if any."""
    rule, fired_at = LossNotDecreasing(trial, patience), None
    try:
        invoke_rule(rule, end_step=trial.steps()[-1] + 1, raise_eval_cond=True)
    except RuleEvaluationConditionMet as fired:
        fired_at = fired.step
    return {"steps_seen": rule.steps_seen, "fired_at": fired_at}
