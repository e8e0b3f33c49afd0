"""Ready-made models. `fit` runs `"cavi"` on them."""

from credibly.models.lda import topics
from credibly.models.mixture import gaussian_mixture

__all__ = ["gaussian_mixture", "topics"]
