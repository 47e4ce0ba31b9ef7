"""The functions that the server of AWS's XGBoost image calls. A request has a line of CSV for each digit."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
import xgboost


def model_fn(model_dir: str) -> xgboost.Booster:
    return xgboost.Booster(model_file=Path(model_dir, "model.json"))


def transform_fn(
    model: xgboost.Booster, body: bytes | str, content_type: str, accept: str
) -> tuple[str, str]:
    """Return a line of probabilities for each digit. The last line has no newline, which a transform adds."""
    rows = np.loadtxt(
        io.BytesIO(body) if isinstance(body, bytes) else io.StringIO(body), delimiter=",", ndmin=2
    )
    lines = (",".join(map(repr, row)) for row in model.predict(xgboost.DMatrix(rows)).tolist())
    return "\n".join(lines), "text/csv"
