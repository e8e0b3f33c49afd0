"""Unchanged Hugging Face classifiers, which are downloaded on first use."""

import runpy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from credibly import deep

pytestmark = pytest.mark.slow

GOOD = ["a wonderful film", "i loved every minute of it", "funny, warm and wise"]
POOR = ["a dreadful bore", "i want my two hours back", "clumsy and dull"]


@pytest.fixture(scope="module")
def distilbert():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    batch = AutoTokenizer.from_pretrained(name)(GOOD + POOR, padding=True, return_tensors="pt")
    batch["labels"] = torch.tensor([1, 1, 1, 0, 0, 0])
    return AutoModelForSequenceClassification.from_pretrained(name), batch


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("laplace", {}),
        ("laplace", {"weights": ["distilbert.transformer.layer.5.attention.v_lin"], "samples": 3}),
        ("dropout", {"samples": 4}),
    ],
)
def test_distilbert(distilbert, method, options, tmp_path):
    model, batch = distilbert
    post = deep.fit(model, [batch], "categorical", method, **options)
    prediction = post.predict(batch)
    assert torch.equal(prediction.mean.argmax(1), batch["labels"])
    assert prediction.epistemic.max() > 0
    post.save(tmp_path / "post")
    assert torch.equal(deep.load(tmp_path / "post", model).predict(batch).mean, prediction.mean)


def test_the_attention_dropout_of_distilbert_is_found(distilbert):
    model, batch = distilbert
    post = deep.fit(model, batch, "categorical", "dropout")
    layers = [f"distilbert.transformer.layer.{n}.attention" for n in range(6)]
    assert post._fitted.approximation.switched == layers


def test_resnet_50_with_its_thousand_classes():
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    images = torch.nn.functional.interpolate(torch.randn(12, 3, 6, 6), 96, mode="bicubic")
    logits = model(images).logits.detach()
    data = {"pixel_values": images, "labels": logits.argmax(1)}
    assert_close(deep.fit(model, data, "categorical", "map").predict(data).mean, logits.softmax(1))
    prediction = deep.fit(model, data, "categorical", "laplace").predict(data)
    assert torch.equal(prediction.mean.argmax(1), data["labels"])
    assert prediction.epistemic.min() > 0
    post = deep.fit(model, data, "categorical", "batchnorm", batch_size=6, samples=3)
    assert post.predict(data).epistemic.min() > 0


@pytest.mark.filterwarnings("ignore:The verdict is doubtful")  # its data vary with Python
def test_the_example_takes_a_text_model_to_a_report(tmp_path, monkeypatch, capsys):
    example = Path(__file__).parents[2] / "examples/text_classifier.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [example.name])
    runpy.run_path(str(example), run_name="__main__")
    assert "chose laplace" in capsys.readouterr().out
    assert "Unknown inputs" in (tmp_path / "report.html").read_text("utf-8")
