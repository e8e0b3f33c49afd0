"""Estimators for scikit-learn's pipelines, searches and cross-validation."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ImportError(
        'credibly.sklearn needs scikit-learn. In a clone, run: pip install ".[sklearn]"'
    )

from credibly.sklearn.estimators import BayesianClassifier, BayesianRegressor

__all__ = ["BayesianClassifier", "BayesianRegressor"]
