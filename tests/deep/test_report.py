"""The plots and the page."""

import numpy as np
import pytest
import torch

from credibly import InputError, deep


@pytest.fixture
def post(classifier, simulate):
    data, held = (simulate(classifier, "categorical", rows) for rows in (200, 3000))
    return deep.fit(classifier, data, "categorical", "laplace", validation=held)


@pytest.mark.parametrize("likelihood", ["categorical", "heteroscedastic"])
def test_the_plots_of_a_calibrated_network(classifier, simulate, likelihood, pyplot):
    data, test = (simulate(classifier, likelihood, rows) for rows in (20, 3000))
    post = deep.fit(classifier, data, likelihood, "map")
    reliability, rejection, unknown = post.plot(test, torch.zeros(9, 3)).axes
    np.testing.assert_allclose(*reliability.lines[1].get_data(), atol=4.5 * 0.5 / 300**0.5)
    metrics, (rejected, errors) = (
        post.evaluate(test, torch.zeros(9, 3)),
        rejection.lines[0].get_data(),
    )
    assert rejected[-1] == 0
    assert errors[-1] == pytest.approx(metrics.get("rmse") or 1 - metrics["accuracy"])
    assert errors[0] < errors[-1] / 2
    assert f"{metrics['auroc']:.3f}" in unknown.get_title("left")
    with pytest.raises(InputError, match="no validation rows to plot"):
        post.plot()


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("print", 700)])
def test_the_page_is_whole_and_fits(post, open_page, tmp_path, media, width):
    post.report(tmp_path / "page.html", ood=20 * torch.randn(50, 3))
    page = open_page(tmp_path / "page.html")
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    assert page.locator("h2").all_inner_texts() == [
        "Verdict: good",
        "Figures",
        "The uncertainty at work",
    ]
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 3
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert "auroc" in page.inner_text("table")


def test_text_and_a_notebook_get_the_figures_and_the_verdict(post):
    for text in (str(post), post._repr_html_()):
        assert "prior_precision" in text
        assert "Verdict: good" in text
