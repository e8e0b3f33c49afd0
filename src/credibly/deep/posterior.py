"""The answer that `fit` returns, and its file."""

from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from credibly.common.atomic import check_writable
from credibly.common.options import as_path, check_fraction, check_integer
from credibly.common.text import Table, judged
from credibly.deep.core.archive import Archive
from credibly.deep.core.drawn import Drawn
from credibly.deep.core.network import Network
from credibly.deep.core.randomness import isolated
from credibly.deep.fitted import Evaluation, Fitted
from credibly.deep.methods.variational_dropout import Sparse
from credibly.deep.prediction import Prediction
from credibly.deep.report.table import figures, tabulated
from credibly.deep.trust.scores import auroc
from credibly.errors import InputError
from credibly.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONTENT, _EXAMPLE = "posterior", "post.safetensors"


class Posterior:
    """A distribution over networks, with a verdict on its calibration.

    Get one from `deep.fit`, `deep.certify` or `deep.load`. It has its own copy of the module.
    """

    def __init__(self, fitted: Fitted, verdict: Verdict, held: Evaluation | None) -> None:
        self._fitted, self._verdict, self._held = fitted, verdict, held
        self._likelihood = fitted.approximation.likelihood

    @property
    def method(self) -> str:
        """The name of the method that ran, or that `"auto"` chose."""
        return self._fitted.method

    @property
    def verdict(self) -> Verdict:
        """Whether the predictions are calibrated on the validation rows, and why."""
        return self._verdict

    @property
    def log_evidence(self) -> float | None:
        """The estimate of log p(data) by `"laplace"`, and else `None`."""
        return self._fitted.approximation.log_evidence

    @property
    def settings(self) -> Mapping[str, Any]:
        """What was tuned or learned, such as `prior_precision`, `temperature` and `noise`."""
        return self._fitted.approximation.settings()

    def predict(self, x: Any, *, progress: bool | None = None) -> Prediction:
        """The predictive distribution of each row. The same call gives the same result.

        Args:
            x: Inputs, or any form of data, whose rows then come in their data set's order.
            progress: Whether to show a bar. By default it is shown on a terminal.
        """
        predictive, keys = self._fitted.predict(x, progress)
        held = self._held.scores if self._held else None
        return Prediction(predictive, self._likelihood, keys, held)

    def pruned(self) -> torch.nn.Module:
        """A copy of the module with the weights that `"variational_dropout"` drops set to zero.

        Its `sparsity` is their share of the weights of its matrices. If the targets were
        standardised, it comes wrapped, as `.module`, in one that restores their units.
        """
        if not isinstance(approximation := self._fitted.approximation, Sparse):
            raise InputError('Only a fit by "variational_dropout", of one member, can be pruned.')
        return approximation.pruned()

    def draw(self, seed: int) -> torch.nn.Module:
        """A copy of the module with one draw of the weights of a posterior from `deep.certify`.

        The certificate bounds the error of such a copy, on average over seeds.
        """
        check_integer("seed", seed, 0)
        if self.method != "certify" or not isinstance(drawn := self._fitted.approximation, Drawn):
            raise InputError("Only a posterior from deep.certify gives its draws as modules.")
        with isolated(drawn.network.device, self._fitted.seed):
            copy = Network(drawn.network.module, paired=False)
            copy.assign(drawn.weights_at(int(seed)))
        return copy.module

    def _metrics(self, known: Evaluation, unknown: Tensor | None, level: float) -> dict[str, float]:
        found = known.scores.metrics(self._likelihood.name)
        if known is not self._held:  # rows cannot test a threshold that they set
            held = self._held.scores if self._held else None
            found["coverage"] = known.scores.coverage(level, held)
        return found if unknown is None else found | {"auroc": auroc(known.novelty, unknown)}

    def evaluate(
        self, data: Any, ood: Any = None, *, level: float = 0.95, progress: bool | None = None
    ) -> dict[str, float]:
        """`nll` and `coverage`; `accuracy`, `ece` and `brier`, or `rmse`; and with `ood`, `auroc`.

        Args:
            data: Rows with targets.
            ood: Inputs unlike the training data, or any form of data. `auroc` says how well their
                epistemic uncertainty tells them from `data`; for a single network, their total.
            level: That of the sets or intervals whose coverage is measured.
            progress: Whether to show a bar. By default it is shown on a terminal.
        """
        check_fraction("level", level)
        known = self._fitted.evaluate(data, progress)
        unknown = None if ood is None else self._fitted.novelty(ood, progress)
        return self._metrics(known, unknown, level)

    def _shown(self, data: Any, ood: Any) -> tuple[Evaluation | None, Tensor | None]:
        known = self._held if data is None else self._fitted.evaluate(data, None)
        if known is None and ood is not None:
            raise InputError("ood needs known rows to be set beside. Give them as data.")
        return known, None if ood is None else self._fitted.novelty(ood, None)

    def plot(self, data: Any = None, ood: Any = None) -> "Figure":
        """A matplotlib figure: reliability, error against rejection, and with `ood` the scores.

        It shows `data`, or else the fit's validation rows.
        """
        from credibly.common.panel import as_figure  # matplotlib is slow to import
        from credibly.deep.report.plots import section

        known, unknown = self._shown(data, ood)
        if known is None:
            raise InputError("The fit had no validation rows to plot. Give rows, as in plot(data).")
        return as_figure([section(self._fitted, known, unknown)])

    def report(self, path: str | PathLike[str], data: Any = None, ood: Any = None) -> None:
        """Write one HTML page that needs no network: the verdict, the metrics and the plots.

        It shows `data`, or else the fit's validation rows.
        """
        from credibly.common import html
        from credibly.deep.report.page import page

        check_writable(path := as_path(path, "page.html"))
        known, unknown = self._shown(data, ood)
        table = self._table(known, unknown)
        html.write(path, page(self._fitted, self._verdict, table, known, unknown))

    def _table(self, known: Evaluation | None, unknown: Tensor | None = None) -> Table:
        metrics = self._metrics(known, unknown, 0.95) if known else {}
        source = "validation" if known is self._held else "given"
        rows = known.scores.rows if known else 0
        return tabulated(
            self._fitted, figures(self.settings, self.log_evidence), metrics, rows, source
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a safetensors file, weights included. A failed write leaves an old file whole."""
        archived(self).write(as_path(path, _EXAMPLE), _CONTENT)

    def __repr__(self) -> str:
        return judged(self._table(self._held), self._verdict)

    def _repr_html_(self) -> str:
        from credibly.deep.report.page import fragment

        return fragment(self._verdict, self._table(self._held))


def load(path: str | PathLike[str], module: Any) -> Posterior:
    """The posterior that `Posterior.save` wrote. Loading runs no code from the file.

    Args:
        path: The file.
        module: A module of the architecture that was fitted, or a list of them if a list was. The
            posterior takes its device and dtype, and the file's weights; it is left as it was.
    """
    return restored(Archive.opened(as_path(path, _EXAMPLE), _CONTENT), module)


def archived(posterior: Posterior) -> Archive:
    verdict = asdict(posterior.verdict)
    parts = {"fitted": posterior._fitted, "verdict": verdict, "held": posterior._held}
    return Archive.of(parts, with_networks=True)


def restored(stored: Archive, module: Any) -> Posterior:
    descriptions, origin = stored.read("networks"), stored.origin
    modules = module if isinstance(module, list | tuple) else [module] * len(descriptions)
    if len(modules) != len(descriptions):
        raise InputError(
            f"{origin} holds {len(descriptions)} networks, and {len(modules)} modules were given. "
            "Give what was fitted."
        )
    with torch.inference_mode(False):
        pairs = zip(modules, descriptions, strict=True)
        networks = [Network.restored(one, description, origin) for one, description in pairs]
        fitted = stored.read("fitted", networks)
    verdict = stored.read("verdict")
    verdict["reasons"] = tuple(verdict["reasons"])
    return Posterior(fitted, Verdict(**verdict), stored.read("held"))
