import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import credibly as cb
from credibly.methods.mcmc.crew import Crew
from credibly.methods.numerics import Stage


def location_and_scale(y):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    sigma = numpyro.sample("sigma", dist.HalfNormal(3))
    numpyro.sample("y", dist.Normal(mu, sigma), obs=y)


@pytest.fixture
def model_of():
    return lambda y: cb.from_numpyro(location_and_scale, y)


@pytest.fixture
def y():
    return np.array([1.2, -0.4, 2.9, 0.3, 1.7, 0.8, 2.2, -1.1, 1.4, 0.6])


@pytest.fixture
def model(model_of, y):
    return model_of(y)


@pytest.fixture
def interrupt_at(monkeypatch):
    """Presses Ctrl-C once, when the chains begin the chunk that follows so many draws."""

    def arm(count):
        run = Crew.run

        def interrupted(self, name, *rest):
            if name == (Stage.SAMPLING, count):
                monkeypatch.setattr(Crew, "run", run)
                raise KeyboardInterrupt
            return run(self, name, *rest)

        monkeypatch.setattr(Crew, "run", interrupted)

    return arm
