"""`BayesianRegressor` and `BayesianClassifier`."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from credibly.common.options import check_choice, check_fraction
from credibly.errors import InputError
from credibly.fitting.entry import fit
from credibly.fitting.posterior import PREDICTION_KINDS
from credibly.methods.method import Method
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.families.base import Given
from credibly.sklearn.response import Response
from credibly.sklearn.ridge import Ridge

_FAMILIES = ("gaussian", "student", "gamma", "poisson", "negative_binomial")
_MOST_DRAWS, _CHUNK_NUMBERS = 4000, 2_000_000


def _interval(draws: NDArray[Any], level: float) -> Array:
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")


class _Estimator(BaseEstimator):  # type: ignore[misc]
    method: str | Method
    priors: Mapping[str, Any] | None
    check: bool
    random_state: Any

    def _fit(self, x: Array, response: Response) -> tuple[Array, Array]:
        """The posterior means of the slopes and the intercept."""
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        labels = list(getattr(self, "feature_names_in_", ())) or None
        model = Ridge(x, response, self.priors, labels)
        posterior = fit(model, self.method, seed=seed, check=self.check, progress=False)
        self._model, self._seed = model, seed
        self.posterior_, self.verdict_ = posterior, posterior.verdict
        beta, intercept = (posterior.draws[name] for name in ("beta", "Intercept"))
        return beta.mean(axis=(0, 1)), intercept.mean(axis=(0, 1))

    def _features(self, X: Any) -> Array:
        check_is_fitted(self, "posterior_")
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _check_has_spread(self, wanted: str) -> None:
        if self.posterior_._result.count < 2:
            raise InputError(
                f"{wanted} needs many draws, and this fit by {self.posterior_.method!r} has one. "
                'Fit again with method="auto", or "laplace" for speed.'
            )

    def _predictors(self, x: Array) -> Iterator[tuple[Array, Given]]:
        """A chunk of rows at a time, as the draws of all might not fit in memory."""
        draws = self.posterior_._result.pooled(_MOST_DRAWS)
        for rows in gen_batches(len(x), _CHUNK_NUMBERS // draws["Intercept"].size):
            yield self._model.predictors(draws, x[rows])

    def _means(self, x: Array) -> Iterator[Array]:
        family = self._model.response.family
        return (family.mean(eta, given) for eta, given in self._predictors(x))


class BayesianRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A linear or generalised linear regression, which learns how far to shrink its slopes.

    Args:
        family: `"gaussian"`, or `"student"` for outliers; or with a log link, `"gamma"`,
            `"poisson"` or `"negative_binomial"`.
        method: As for `fit`: a name, or an object with its options, such as `NUTS(draws=500)`.
        priors: For `beta_sigma`, the sd of the slopes of standardised features, and for the
            family's `sigma`, `nu` or `shape`: a NumPyro distribution, its text, or a fixed number.
        check: Whether to judge the posterior. A doubtful or bad verdict warns.
        random_state: The seed, a `RandomState`, or `None` for NumPy's global one.

    Attributes:
        coef_: The posterior mean of each feature's slope, in its own units.
        intercept_: That of the linear predictor where all features are 0.
        posterior_: The `Posterior`.
        verdict_: How far to trust it.
    """

    def __init__(
        self,
        family: str = "gaussian",
        *,
        method: str | Method = "auto",
        priors: Mapping[str, Any] | None = None,
        check: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.family, self.method, self.priors = family, method, priors
        self.check, self.random_state = check, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family not in ("gaussian", "student")
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to features `(row, feature)`, in any units, and one number for each row."""
        check_choice("family", self.family, _FAMILIES)
        x, y = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2, copy=True
        )
        response = Response(self.family, y.astype(np.float64))
        response.check()
        self.coef_, self.intercept_ = self._fit(x, response)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of each row's predictive distribution, and with `return_std` its sd too.

        The sd holds the noise and the doubt about the parameters. For `"student"`, whose noise may
        have no sd, `sigma` stands for that.
        """
        x = self._features(X)
        family = self._model.response.family
        if family.link.name == "identity":
            mean = x @ self.coef_ + self.intercept_
        else:
            mean = np.concatenate([means.mean(axis=0) for means in self._means(x)])
        if not return_std:
            return mean
        self._check_has_spread("return_std")
        variances = []
        for eta, given in self._predictors(x):
            means = family.mean(eta, given)
            noise = given["sigma"] ** 2 if "sigma" in given else family.variance(means, given)
            variances.append(means.var(axis=0) + noise.mean(axis=0))
        return mean, np.sqrt(np.concatenate(variances))

    def predict_interval(
        self, X: Any, level: float = 0.9, *, kind: str = "response"
    ) -> tuple[Array, Array]:
        """Each row's lower and upper limit: of a new response, or with `"mean"` its expectation."""
        check_fraction("level", level)
        check_choice("kind", kind, PREDICTION_KINDS)
        x = self._features(X)
        self._check_has_spread("predict_interval")
        chunks = self._means(x) if kind == "mean" else self._responses(x)
        lower, upper = np.hstack([_interval(draws, level) for draws in chunks], dtype=float)
        return lower, upper

    def _responses(self, x: Array) -> Iterator[NDArray[Any]]:
        """All rows get the same random numbers, so that none depends on the others."""
        family = self._model.response.family
        for eta, given in self._predictors(x):
            rows = np.hsplit(eta, eta.shape[1])
            yield np.hstack(
                [family.draw(np.random.default_rng(self._seed), r, given) for r in rows]
            )


class BayesianClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A logistic regression of two or more classes, which learns how far to shrink its slopes.

    Args:
        method: As for `fit`: a name, or an object with its options, such as `NUTS(draws=500)`.
        priors: For `beta_sigma`, the sd of the slopes of standardised features on the log odds
            of two classes: a NumPyro distribution, its text, or a fixed number.
        check: Whether to judge the posterior. A doubtful or bad verdict warns.
        random_state: The seed, a `RandomState`, or `None` for NumPy's global one.

    Attributes:
        classes_: The labels, sorted.
        coef_: Posterior means, laid out as in `LogisticRegression`: `(1, feature)` for the log
            odds of the second of two classes, and else `(class, feature)`, summing to 0.
        intercept_: Likewise, where all features are 0.
        posterior_: The `Posterior`, which has each later class against the first.
        verdict_: How far to trust it.
    """

    def __init__(
        self,
        *,
        method: str | Method = "auto",
        priors: Mapping[str, Any] | None = None,
        check: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.method, self.priors, self.check, self.random_state = (
            method,
            priors,
            check,
            random_state,
        )

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to features `(row, feature)`, in any units, and a label for each row."""
        x, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2, copy=True)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y has one class, {classes[0]}. Give rows of two classes or more.")
        response = Response("categorical", codes.astype(np.float64), list(map(str, classes)))
        weights = np.vstack(self._fit(x, response))
        if len(classes) > 2:
            weights = np.insert(weights, 0, 0.0, axis=1)
            weights -= weights.mean(axis=1, keepdims=True)
        self.classes_, self.coef_, self.intercept_ = classes, weights[:-1].T, weights[-1]
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probabilities `(row, class)`, averaged over the posterior."""
        x = self._features(X)
        return np.vstack([shares.mean(axis=0) for shares in self._means(x)])

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """The lower and the upper limit `(row, class)` of each probability."""
        check_fraction("level", level)
        x = self._features(X)
        self._check_has_spread("predict_interval")
        lower, upper = np.hstack([_interval(shares, level) for shares in self._means(x)])
        return lower, upper
