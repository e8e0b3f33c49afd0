"""`fit`: from a model to a checked posterior."""

import os
import warnings
from pathlib import Path
from typing import Any

from credibly.common.atomic import check_writable
from credibly.common.options import check_integer
from credibly.common.progress import progress_bar
from credibly.errors import CrediblyWarning
from credibly.fitting.posterior import Posterior
from credibly.methods.method import Method, Run
from credibly.methods.registry import check_suits, configured
from credibly.results.result import Result
from credibly.trust.chains import Examination
from credibly.trust.unchecked import unchecked


def fit(
    model: Any,
    method: str | Method = "auto",
    *,
    seed: int = 0,
    check: bool = True,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Posterior:
    """Fit `model`, and judge the result. Warns if the verdict is doubtful or bad.

    Ctrl-C during sampling returns the draws so far, with a warning.

    Args:
        model: What a constructor such as `from_formula` or `from_numpyro` made.
        method: A name, or a method object such as `NUTS(chains=8)`. `"auto"` means `"nuts"`.
        seed: The same seed gives the same draws on one machine, however many threads run.
        check: Whether to judge the result. Without it the verdict is `"unchecked"`.
        progress: Whether to show a bar. By default it is shown on a terminal.
        checkpoint: A file to save the run in as it goes, and to resume it from if it exists.
        options: The method's options, such as `chains` and `draws`.
    """
    solver = configured("nuts" if method == "auto" else method, options)
    check_suits(solver, model)
    check_integer("seed", seed, 0)
    path = None if checkpoint is None else Path(checkpoint).expanduser()
    if path:
        check_writable(path)
    latest: Examination | None = None

    def examine(result: Result) -> Examination:
        nonlocal latest
        if latest is None or latest.result is not result:
            latest = Examination(result)
        return latest

    with progress_bar(progress) as bar:
        run = Run(int(seed), check, lambda result: examine(result).shortfall(), bar, path)
        result = solver._solve(model, run)
        verdict = examine(result).verdict if check else unchecked(result)

    if result.record.get("interrupted"):
        warnings.warn("The run was interrupted; these are the draws so far.", CrediblyWarning, 2)
    if verdict.level in ("doubtful", "bad"):
        warnings.warn(f"The verdict is {verdict}", CrediblyWarning, stacklevel=2)
    return Posterior(result, verdict, model)
