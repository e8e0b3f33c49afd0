"""The file, and those that earlier releases wrote."""

import json
import shutil
import socket
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

from credibly import InputError, deep
from credibly.deep.core import archive
from credibly.deep.training import loop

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


def test_a_module_with_an_expanded_buffer_is_trained_and_loaded(mlp, simulate, tmp_path):
    (net := mlp(3)).register_buffer("places", torch.arange(4).expand(3, 4))
    post = deep.fit(net, simulate(net, "categorical", 9), "categorical", epochs=1)
    post.save(tmp_path / "post")
    assert results(deep.load(tmp_path / "post", net)) == results(post)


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


def train(method, path=None):
    """With weights and rows that are the same on any machine."""
    net = nn.Sequential(nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2), nn.Linear(2, 1))
    numbers = (torch.arange(80.0) * 7 % 17 - 8) / 8
    nn.utils.vector_to_parameters(numbers[:13].clone(), net.parameters())
    rows = numbers.view(20, 4)
    options = {"epochs": 6, "checkpoint": path} | ({} if method == "map" else {"samples": 2})
    return deep.fit(net, (rows[:, :3], rows[:, 3]), "gaussian", method, **options)


@pytest.mark.parametrize("method", ["map", "swag", "vi", "concrete_dropout", "sghmc", "ivon"])
def test_a_checkpoint_of_format_1_is_resumed(method, tmp_path, monkeypatch):
    """Each was written after 4 of the 6 steps."""
    truth, steps, step = train(method).predict(X), [], loop._Loop._step
    monkeypatch.setattr(loop._Loop, "_step", lambda *args: steps.append(step(*args)))
    path = shutil.copy(STORED / f"checkpoint_{method}.safetensors", tmp_path)
    found = train(method, path).predict(X)
    assert len(steps) == 2
    assert_close((found.mean, found.total), (truth.mean, truth.total), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["last_layer", "checkpoint_map"])
def test_a_damaged_foreign_or_newer_file_is_refused_by_name(build, tmp_path, name):
    source, path = STORED / f"{name}.safetensors", tmp_path / "given"
    whole, metadata = source.read_bytes(), safe_open(source, "pt").metadata()
    for write, message in (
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
        written = path.read_bytes()
        with pytest.raises(InputError, match=f"given .*{message}"):
            deep.load(path, build(3)) if name == "last_layer" else train("map", path)
        assert path.read_bytes() == written
    with pytest.raises(InputError, match="There is no file"):
        deep.load(tmp_path / "absent", build(3))


def test_a_file_may_be_read_by_whoever_may_read_any_other(build, tmp_path):
    deep.load(STORED / "last_layer.safetensors", build(3)).save(tmp_path / "post")
    (tmp_path / "other").touch()
    assert (tmp_path / "post").stat().st_mode == (tmp_path / "other").stat().st_mode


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


def test_a_posterior_of_a_wrapped_module_loads_with_the_wrapper_or_without(
    fit, tmp_path, monkeypatch
):
    """The stored files are of the first release, which kept the wrappers' names."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])  # the loopback
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        plain = nn.Sequential(nn.Linear(3, 1))
        wrapped = nn.parallel.DistributedDataParallel(plain)
        fit(plain, (X, X[:, 0]), "gaussian", "map").save(tmp_path / "plain")
        within = nn.parallel.DistributedDataParallel(torch.compile(plain, backend="eager"))
        fit(within, (X, X[:, 0]), "gaussian", "laplace", weights=["module._orig_mod.0"])
        for module in (plain, wrapped, torch.compile(wrapped, backend="eager"), within):
            for name in ("wrapped", "wrapped_compiled"):
                post = deep.load(STORED / f"{name}.safetensors", module)
                assert_close(post.predict(X).mean.ravel(), X.sum(1) + 2)
            assert_close(
                deep.load(tmp_path / "plain", module).predict(X).mean.ravel(),
                plain(X).detach().ravel(),
            )
    finally:
        torch.distributed.destroy_process_group()
