import numpy as np
import pytest

from credibly import Posterior, Verdict
from credibly.modeling.protocols import Axes
from credibly.results.result import Result


@pytest.fixture
def example():
    """A small posterior that uses every part of the format. `format_1.nc` holds it: keep it so."""
    counting = np.arange(12.0).reshape(2, 3, 2)
    result = Result(
        "nuts",
        {
            "sigma": np.array([[0.5, 1.5, 2.5], [np.nan, np.inf, 1e-300]]),
            "I(x/2)": counting[..., 0] / 3,
            "1|g": -counting,
            "positive": counting > 4,
            "count": counting.astype(np.int32),
        },
        Axes({"1|g": ["g"], "count": ["year"]}, {"g": ["Zürich", "a/b"], "year": [1996, 2000]}),
        {"diverging": counting[..., 0] == 4, "energy": counting[..., 1]},
        {"seed": 7, "options": {"chains": 2, "draws": None}},
        -12.5,
    )
    return Posterior(result, Verdict("doubtful", ("Too few draws of σ.", "Draw more."), 0.4))


@pytest.fixture
def assert_same():
    def check(found, expected):
        for member in ("method", "log_evidence", "verdict", "dims"):
            assert getattr(found, member) == getattr(expected, member)
        assert found._result.record == expected._result.record
        for ours, theirs in [
            (found.draws, expected.draws),
            (found.coords, expected.coords),
            (found._result.statistics, expected._result.statistics),
        ]:
            assert list(ours) == list(theirs)
            for name in theirs:
                np.testing.assert_array_equal(ours[name], theirs[name], strict=True)

    return check
