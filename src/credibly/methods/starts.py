"""Find a start with a finite density and gradient for each chain or path."""

import numpy as np

from credibly.methods.evaluator import Evaluate
from credibly.methods.numerics import Floats
from credibly.modeling.explain import explain_failure
from credibly.modeling.protocols import Density

# Half-widths of the boxes around the model's centre to try, in order. Stan's is 2; but far out
# in the tails a chain is slow, and the search for other modes supplies the dispersion.
_RADII = (1.0, 1.0, 0.5, 0.1, 2.0, 2.0, 0.01, 4.0, 4.0, 8.0, 8.0, 16.0, 32.0, 100.0, 1000.0)
_FEWEST_TRIES = 8


def find_starts(
    model: Density, evaluate: Evaluate, chains: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """A position for each chain, and the gradient there."""
    centre, tries = model.centre(), max(2 * chains, _FEWEST_TRIES)
    found: list[tuple[Floats, Floats]] = []
    failed, layout = [], model.layout
    is_count = np.isin(layout.owners, [k for k, v in layout.lattices.items() if v.high is None])
    for radius in _RADII:
        offsets = rng.uniform(-radius, radius, (tries, len(centre)))
        if radius > 1:  # latent counts must often all exceed the observed ones
            offsets[:, is_count] = (3 * radius + offsets[:, is_count]) / 4
        positions = centre + offsets
        log_densities, gradients = evaluate(positions)
        best_first = np.argsort(-log_densities, kind="stable")
        found += [(positions[n], gradients[n]) for n in best_first if log_densities[n] > -np.inf]
        failed.append(positions[0])
        if len(found) >= chains:
            break
    if not found:
        raise explain_failure(model, np.array(failed[:5]))
    chosen = np.array([found[n % len(found)] for n in range(chains)])
    return chosen[:, 0], chosen[:, 1]
