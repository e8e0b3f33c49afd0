"""NumPyro programs, run unchanged under handlers."""

from credibly.modeling.numpyro_model.model import NumPyroModel, from_numpyro

__all__ = ["NumPyroModel", "from_numpyro"]
