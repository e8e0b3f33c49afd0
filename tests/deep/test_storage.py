"""The file, and those that earlier releases wrote."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

from credibly import InputError, deep
from credibly.deep.core import archive

STORED = Path(__file__).parent / "format_1"
CASES = {
    "temperature": ("categorical", 3, "temperature", {}),
    "last_layer": ("categorical", 3, "laplace", {}),
    "all_weights": ("gaussian", 1, "laplace", {"weights": "all", "epochs": 1}),
    "dropout": ("bernoulli", 1, "dropout", {"samples": 3}),
    "swag": ("heteroscedastic", 2, "swag", {"samples": 3, "rank": 2, "epochs": 4}),
    "variational_dropout": ("categorical", 3, "variational_dropout", {"samples": 3, "epochs": 2}),
    "concrete_dropout": ("categorical", 3, "concrete_dropout", {"samples": 3, "epochs": 2}),
    "ensemble": ("gaussian", 1, "ensemble", {"members": 2, "epochs": 1}),
}
X = torch.linspace(-2, 2, 6).view(2, 3)


@pytest.fixture
def build(mlp):
    return lambda width: mlp(width, nn.BatchNorm1d(2), nn.Dropout(0.1), width=2)


def results(post):
    prediction = post.predict(X)
    is_classes = post._likelihood.name in ("categorical", "bernoulli")
    region = prediction.sets(0.5) if is_classes else torch.stack(prediction.interval(0.5))
    return [x.tolist() for x in (prediction.mean, prediction.epistemic, prediction.total, region)]


@pytest.fixture
def fitted(build, simulate, fit):
    def make(case):
        likelihood, width, method, options = CASES[case]
        net = build(width)
        data, held = (simulate(net, likelihood, rows) for rows in (40, 12))
        return fit(net, data, likelihood, method, validation=held, seed=5, **options)

    return make


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_posterior_is_the_saved_one(build, fitted, case, tmp_path):
    post, fresh = fitted(case), build(CASES[case][1])
    weight = fresh[0].weight.clone()
    post.save(tmp_path / "post")
    loaded = deep.load(tmp_path / "post", fresh)
    assert results(loaded) == results(post)
    assert (loaded.verdict, loaded.settings, repr(loaded)) == (
        post.verdict,
        post.settings,
        repr(post),
    )
    assert torch.equal(fresh[0].weight, weight)
    doubled = deep.load(tmp_path / "post", fresh.double()).predict(X)
    assert doubled.mean.dtype == torch.float64
    assert_close(doubled.epistemic.float(), post.predict(X).epistemic, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_file_of_format_1_predicts_what_it_did(build, case):
    post = deep.load(STORED / f"{case}.safetensors", build(CASES[case][1]))
    recorded = json.loads((STORED / "results.json").read_text())[case]
    for found, then in zip(results(post), recorded, strict=True):
        assert_close(torch.tensor(found), torch.tensor(then), rtol=1e-3, atol=1e-5)


def test_a_list_of_architectures_and_tied_weights(mlp, tagger, tokens, simulate, tmp_path):
    nets = [mlp(3), mlp(3, width=5)]
    post = deep.fit(nets, simulate(nets[0], "categorical", 9), "categorical", "ensemble")
    post.save(path := tmp_path / "post")
    assert results(deep.load(path, [mlp(3), mlp(3, width=5)])) == results(post)
    with pytest.raises(InputError, match="holds 2 networks, and 3 modules"):
        deep.load(path, [*nets, nets[0]])
    batches = tokens()
    (post := deep.fit(tagger, batches, "categorical", "swag", epochs=2, samples=2)).save(path)
    assert deep.load(path, type(tagger)()).evaluate(batches) == post.evaluate(batches)


def test_another_architecture_is_refused(build, mlp):
    other = build(3)
    other[3] = nn.ReLU()
    for net, difference in (
        (build(4), r"'4.weight' is \(3, 2\) in the file and \(4, 2\) in the module"),
        (mlp(3, width=2), "absent in the module"),
        (other, "'3' is Tanh in the file and ReLU in the module"),
    ):
        with pytest.raises(InputError, match=f"another architecture: .*{difference}"):
            deep.load(STORED / "last_layer.safetensors", net)


def test_a_damaged_foreign_or_newer_file_is_refused_by_name(build, tmp_path):
    source, path = STORED / "last_layer.safetensors", tmp_path / "post"
    whole, metadata = source.read_bytes(), safe_open(source, "pt").metadata()
    for write, message in (
        (lambda: None, "There is no file"),
        (lambda: path.write_bytes(b""), "cut short"),
        (lambda: path.write_bytes(whole[:-9]), "cut short"),
        (lambda: path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1])), "checksum"),
        (lambda: torch.save(build(3).state_dict(), path), "not from credibly.deep"),
        (lambda: save_file(build(3).state_dict(), path), "plain weights"),
        (
            lambda: save_file(load_file(source), path, metadata | {"credibly_format": "2"}),
            "Upgrade",
        ),
    ):
        write()
        with pytest.raises(InputError, match=message):
            deep.load(path, build(3))


def test_a_failed_save_leaves_the_old_file(build, tmp_path, monkeypatch):
    post = deep.load(STORED / "last_layer.safetensors", build(3))
    (path := tmp_path / "post").write_text("old")

    def fail(tensors, scratch, metadata):
        scratch.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(archive, "save_file", fail)
    with pytest.raises(OSError, match="No space"):
        post.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("post", "old")]
