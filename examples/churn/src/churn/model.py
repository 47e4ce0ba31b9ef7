"""The model, and made-up customers to train it on."""

from typing import Any

from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler


def customers(count: int) -> tuple[Any, Any]:
    """Return the features of so many customers, and whether each has left."""
    return make_classification(count, n_features=8, n_clusters_per_class=1, class_sep=1.5, random_state=0)


def train(features: Any, left: Any) -> tuple[Pipeline, float]:
    """Return a fitted model, and its accuracy on customers that it has not seen."""
    seen, unseen, seen_left, unseen_left = train_test_split(features, left, random_state=0)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(seen, seen_left)
    return model, model.score(unseen, unseen_left)
