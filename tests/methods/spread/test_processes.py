"""`shard=`, on two real processes that these tests start on the loopback interface."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import credibly as cb
from tests.methods.spread import scenarios
from tests.methods.spread.scenarios import NOISE, PRIOR_SD, ROWS, SPREAD, X, Y

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The verdict is")]


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """What each process found, by scenario. One launch serves all, as it is the main cost."""
    folder = tmp_path_factory.mktemp("processes")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    commands = [[sys.executable, scenarios.__file__, str(n), address, folder] for n in range(2)]
    processes = [subprocess.Popen(command) for command in commands]
    try:
        assert [process.wait(1200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (json.loads((folder / f"{n}.json").read_text()) for n in range(2))
    return {name: (first[name], second[name]) for name in first}


def agreed(found):
    assert isinstance(found[0], dict), found
    assert found[0]["draws"] == found[1]["draws"]
    return {name: np.array(values) for name, values in found[0]["draws"].items()}


def exact(power=1.0, prior_sd=PRIOR_SD):
    covariance = np.linalg.inv(power * X.T @ X / NOISE**2 + np.eye(3) / prior_sd**2)
    return covariance @ X.T @ Y * power / NOISE**2, np.sqrt(np.diag(covariance))


def log_evidence():
    return multivariate_normal(cov=NOISE**2 * np.eye(ROWS) + PRIOR_SD**2 * X @ X.T).logpdf(Y)


def refusal(found, start):
    assert all(str(message).startswith(start) for message in found), found


def check_chains_and_particles_give_the_draws_of_one_process(launch, assert_moments):
    for method, options in SPREAD.items():
        draws, alone = agreed(launch[method]), cb.fit(scenarios.regression(), method, **options)
        assert_moments(draws["beta"], *exact())
        assert launch[method][0]["level"] == alone.verdict.level
        if method != "chees":  # whose arrays have another shape, and may round otherwise
            np.testing.assert_array_equal(draws["beta"], alone.draws["beta"])


def check_every_device_works_and_none_does_it_all(launch, assert_moments):
    first, second = launch["devices"]
    assert len({*first, *second}) == 4
    for method, chains, draws in (("smc", 2, 64), ("metropolis", 4, 20)):
        model = scenarios.opaque(calls := [])
        alone = cb.fit(model, method, check=False, chains=chains, draws=draws)
        np.testing.assert_array_equal(agreed(launch[f"opaque {method}"])["a"], alone.draws["a"])
        assert all(found["calls"] < 0.6 * len(calls) for found in launch[f"opaque {method}"])


def check_a_checkpoint_resumes_in_all_or_in_none(launch, assert_moments):
    np.testing.assert_array_equal(agreed(launch["resumed"])["beta"], agreed(launch["nuts"])["beta"])
    refusal(launch["unshared checkpoint"], "RuntimeError: The processes have come to different")


def check_rows_give_the_posterior_of_all_rows(launch, assert_moments):
    for method in ("nuts", "laplace", "smc"):
        assert_moments(agreed(launch[f"rows {method}"])["beta"], *exact())
    assert launch["rows laplace"][0]["log_evidence"] == pytest.approx(log_evidence(), abs=1e-4)
    assert launch["rows smc"][0]["log_evidence"] == pytest.approx(log_evidence(), abs=0.2)


def check_every_term_counts_once(launch, assert_moments):
    assert_moments(agreed(launch["no rows"])["beta"], *exact())
    assert_moments(agreed(launch["factor"])["beta"], *exact(prior_sd=PRIOR_SD / np.sqrt(2)))
    assert launch["NaN gradient"] == pytest.approx((Y.sum(), Y.sum()))


def check_a_numpyro_model_keeps_the_variables_that_need_no_row(launch, assert_moments):
    draws = agreed(launch["rows numpyro"])
    assert set(draws) == {"beta", "sum"}
    assert_moments(draws["beta"], *exact(power=0.5))
    assert launch["rows numpyro"][0]["predicted"] == [1, 4000, 7]


def check_what_would_be_silently_wrong_is_refused_in_all(launch, assert_moments):
    for name, start in {
        "other data": "Process 0 differs from process 1 in the model or its data",
        "other seed": "Process 0 differs from process 1 in the seed",
        "other priors": "Process 0 differs from process 1 in its priors",
        "all rows in each": "Every process has the same data in 'log_likelihood'",
        "effects": "'effect' has an entry for each row",
        "imputed": "'x_unobserved' has an entry for each row or missing value",
        "unclear factor": "All processes have equally many rows, so nothing shows",
        "linked rows": "shard='rows' needs independent rows",
        "own centre": "The meaning of 'beta' depends on each process's own rows",
        "formula": "shard='rows' needs a likelihood",
        "refined": "This posterior's rows lie in several processes",
    }.items():
        refusal(launch[name], f"InputError: {start}")


def check_a_failure_or_an_interrupt_in_one_stops_both(launch, assert_moments):
    for name, cause in (("failure", "ZeroDivisionError"), ("impossible", "in row 2")):
        assert launch[name][0].startswith("RuntimeError: Process 1 failed")
        assert cause in launch[name][1]
    first, second = launch["interrupt"]
    assert first == second
    assert 0 < first[1] < 100_000


def test_two_processes(launch, assert_moments, subtests):
    """One test, as each worker of the test run would start its own processes for another."""
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            with subtests.test(name):
                check(launch, assert_moments)
