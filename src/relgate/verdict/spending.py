"""Instance-hours, and dollars where gate.toml gives prices."""

from collections.abc import Mapping

from pytest_relgate._aws import limits
from relgate.verdict.model import Cost


def cost_of(hours: Mapping[str, float], prices: Mapping[str, float]) -> Cost:
    return Cost(
        instance_hours=round(sum(hours.values()), 6),
        by_type={name: round(used, 6) for name, used in hours.items()},
        dollars=round(limits.dollars(hours, prices), 6) if hours.keys() & prices.keys() else None,
        unpriced=sorted(hours.keys() - prices.keys()),
    )


def describe(spent: Cost) -> str:
    hours = (
        f"{spent.instance_hours:.3g} instance-hours"
        if spent.instance_hours < 100
        else f"{spent.instance_hours:,.0f} instance-hours"
    )
    if spent.dollars is None:
        return hours
    dollars = f"${spent.dollars:,.2f}" if spent.dollars >= 0.01 else "under $0.01"
    return f"{hours}, {dollars}" + (f" without {', '.join(spent.unpriced)}" if spent.unpriced else "")
