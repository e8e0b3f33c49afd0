"""The posteriors of `suite.py` as PyMC models, which is what nutpie samples."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt


def eight_schools(J, y, sigma):
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("theta_trans", 0, 1, shape=J))
    pm.Normal("y", theta, sigma, observed=y)


def eight_schools_centered(J, y, sigma):
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    pm.Normal("y", pm.Normal("theta", mu, tau, shape=J), sigma, observed=y)


def kidiq(kid_score, mom_hs, mom_iq, **_):
    beta = pm.Flat("beta", shape=4)
    mean = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * (mom_hs * mom_iq)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=kid_score)


def earnings(earn, height, male, **_):
    beta = pm.Flat("beta", shape=4)
    mean = beta[0] + beta[1] * height + beta[2] * male + beta[3] * (height * male)
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=np.log(earn))


def kilpisjarvi(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    alpha = pm.Normal("alpha", pmualpha, psalpha)
    beta = pm.Normal("beta", pmubeta, psbeta)
    pm.Normal("y", alpha + beta * x, pm.HalfFlat("sigma"), observed=y)


def diamonds(Y, X, **_):
    centered = X[:, 1:] - X[:, 1:].mean(0)
    b = pm.Normal("b", 0, 1, shape=centered.shape[1])
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
    pm.Normal("y", intercept + pt.dot(centered, b), sigma, observed=Y)


def ark(K, T, y):
    alpha = pm.Normal("alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=K)
    lags = np.stack([y[K - k : T - k] for k in range(1, K + 1)], axis=1)
    pm.Normal("y", alpha + pt.dot(lags, beta), pm.HalfCauchy("sigma", 2.5), observed=y[K:])


def garch(y, sigma1, **_):
    mu = pm.Flat("mu")
    alpha0 = pm.HalfFlat("alpha0")
    alpha1 = pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat_on_triangle", pt.log1p(-alpha1))
    first = pt.as_tensor(np.float64(sigma1**2))
    later, _ = pytensor.scan(
        lambda previous, variance, mu, a0, a1, b1: a0 + a1 * (previous - mu) ** 2 + b1 * variance,
        sequences=pt.as_tensor(y[:-1]),
        outputs_info=first,
        non_sequences=[mu, alpha0, alpha1, beta1],
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def gp_poisson(N, x, k, **_):
    rho = pm.Gamma("rho", 25, 4)
    alpha = pm.HalfNormal("alpha", 2)
    z = pm.Normal("f_tilde", 0, 1, shape=N)
    cov = alpha**2 * pt.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * np.eye(N)
    f = pm.Deterministic("f", pt.linalg.cholesky(cov) @ z)
    pm.Poisson("k", pt.exp(f), observed=k)


def mixture(y, **_):
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=np.array([-1.0, 1.0]))
    sigma = pm.HalfNormal("sigma", 2, shape=2)
    theta = pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma, observed=y)


def radon(J, county_idx, floor_measure, log_radon, **_):
    sigma_y = pm.HalfNormal("sigma_y", 1)
    sigma_alpha = pm.HalfNormal("sigma_alpha", 1)
    mu_alpha = pm.Normal("mu_alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10)
    z = pm.Normal("alpha_raw", 0, 1, shape=J)
    mean = (mu_alpha + sigma_alpha * z)[county_idx - 1] + beta * floor_measure
    pm.Normal("y", mean, sigma_y, observed=log_radon)


def irt(I, J, y):  # noqa: E741
    theta = pm.Normal("theta", 0, pm.HalfCauchy("sigma_theta", 2), shape=J)
    a = pm.LogNormal("a", 0, pm.HalfCauchy("sigma_a", 2), shape=I)
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), shape=I)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=y)


def build(name, data):
    with pm.Model() as model:
        globals()[name](**data)
    return model
