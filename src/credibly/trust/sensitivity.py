"""How much a posterior leans on its priors, by power-scaling.

Raising a prior to a power changes any expectation at the rate of its covariance with the log prior
(Kallioinen, Paananen, Buerkner and Vehtari 2024), so no further fit is needed.
"""

import numpy as np

from credibly.errors import listed
from credibly.modeling.protocols import Draws, WithPriors
from credibly.verdict import TOLERANCE

_MOST_NARROWING = 0.17  # for a normal prior, when it supplies a third of the precision
_NAMED = 4


def sensitivities(model: WithPriors, draws: Draws) -> list[str]:
    pulled, pinned = {}, {}
    for name, log_prior in model.log_priors(draws).items():
        values = draws[name].reshape(len(log_prior), -1)
        if not values.size:
            continue
        standard = np.nan_to_num((values - values.mean(axis=0)) / values.std(axis=0))
        weights = (log_prior - log_prior.mean()) / len(log_prior)
        noise = 3 * np.sqrt(np.sum(weights**2))  # the other entries of a vector add to it
        shift, narrowing = np.abs(weights @ standard).max(), np.abs(weights @ standard**2).max() / 2
        if narrowing > _MOST_NARROWING + noise:
            pinned[name] = narrowing
        elif shift > TOLERANCE + noise:
            pulled[name] = shift
    findings = []
    if pinned:
        findings.append(
            f"The result for {listed(pinned, _NAMED)} is sensitive to the prior, which does much "
            "to set its uncertainty. Make sure that the prior says what you know, or widen it; "
            "if it is already wide, the data say too little."
        )
    if pulled:
        findings.append(
            f"The result for {listed(pulled, _NAMED)} is sensitive to the prior, which pulls "
            "against the data: at twice its weight, the mean would move "
            f"{max(pulled.values()):.1f} sd. Check the prior and the units, or widen it."
        )
    return findings
