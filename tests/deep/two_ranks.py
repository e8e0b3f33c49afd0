"""The checks that test_ranks.py runs under torchrun. Both ranks run each, in this order."""

import contextlib
import io
import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close
from torch.utils import data as loading

from credibly import CrediblyWarning, InputError, deep
from credibly.deep.core import roll_call
from credibly.deep.core.archive import Archive, checksum
from credibly.deep.entry import fitting
from credibly.deep.methods.registry import METHODS
from credibly.deep.training import loop

alone = partial(deep.fit, distributed="off")


def rank():
    return int(os.environ["RANK"])


def both(value):
    found = [None, None]
    distributed.all_gather_object(found, value)
    return found


def mlp(outputs, *middle):
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Tanh(), nn.Linear(4, outputs))


def rows(count, likelihood="gaussian"):
    """Sorted, so that a first part of them is unlike the rest."""
    x = torch.randn(count, 3)
    x = x[x[:, 0].argsort()]
    y = 5 + 3 * x[:, 0] + torch.randn(count)
    return x, (y > 4).long() + (y > 7) if likelihood == "categorical" else y


def shard(data, cut):
    return tuple(part[cut:] if rank() else part[:cut] for part in data)


class Rows(loading.Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


class Stream(loading.IterableDataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


def padded(data, size, **options):
    """For an odd number of rows, its sampler repeats one or drops one."""
    sampler = loading.DistributedSampler(dataset := Rows(*data), **options)
    return loading.DataLoader(dataset, size, sampler=sampler)


def on_one_rank_only(caller):
    """As `if rank == 0: deep.fit(...)`, while the other rank waits for something else."""
    net, data, done = mlp(1), rows(9), FOLDER / f"alone-{caller}"
    if rank() == caller:
        with mock.patch.object(roll_call, "PATIENCE", 0.2), pytest.warns(match="Not every rank"):
            found = deep.fit(net, data, "gaussian").predict(data[0])
        assert_close(found.total, alone(net, data, "gaussian").predict(data[0]).total)
        done.touch()
    while not done.exists():
        time.sleep(0.01)


def check_the_first_fit_starts_the_group():
    assert not distributed.is_initialized()
    alone(mlp(1), rows(9), "gaussian")
    assert not distributed.is_initialized()
    on_one_rank_only(1)
    assert not distributed.is_initialized()
    deep.fit(mlp(1), rows(9), "gaussian")
    assert (distributed.get_world_size(), distributed.get_backend()) == (2, "gloo")


def check_the_curvature_is_that_of_one_process():
    for likelihood, width in (("categorical", 3), ("gaussian", 1)):
        x, y = rows(41, likelihood)
        net, data = mlp(width).double(), (x.double(), y)
        sources = {
            "auto": [data, padded(data, 8), padded(data, 8, drop_last=True)],
            "shards": [shard(data, 5), Stream(*shard(data, 30)), padded(data, 8)],
        }
        sources["auto"].append([*loading.DataLoader(Rows(*data), 15)])
        for weights in ("last_layer", "all"):
            for structure in ("kron", "diag", "full"):
                options = {"weights": weights, "structure": structure}
                truth = alone(net, data, likelihood, "laplace", **options)
                for mode, given in sources.items():
                    for source in given if structure == "kron" else given[:1]:
                        post = deep.fit(
                            net, source, likelihood, "laplace", distributed=mode, **options
                        )
                        pairs = (p._fitted.approximation.blocks for p in (post, truth))
                        for found, true in zip(*pairs, strict=True):
                            assert_close(found.eigenvalues, true.eigenvalues)
                        assert post.log_evidence == pytest.approx(truth.log_evidence)
                        assert_close(post.predict(x).epistemic, truth.predict(x).epistemic)


def check_a_curvature_from_random_projections_has_no_bias():
    x, y = rows(2001, "categorical")
    options = {"weights": "all", "structure": "diag"}
    exact = torch.cat([x, torch.ones(len(x), 1)], 1) ** 2
    p = (net := nn.Linear(3, 3))(x).softmax(1).detach()
    with mock.patch("credibly.deep.methods.laplace.any_weights._EXACT_OUTPUTS", 0):
        post = deep.fit(net, (x, y), "categorical", "laplace", **options)
    (block,) = post._fitted.approximation.blocks
    # About 1,000 probes, each with a relative sd under 3.
    assert_close(block.eigenvalues, (p * (1 - p)).T @ exact, rtol=4 * 3 / 1000**0.5, atol=0)


def check_whole_batches_train_as_in_one_process():
    x, y = rows(41)
    net, data, held = mlp(1).double(), (x.double(), y), rows(21)
    for method, options in (("auto", {}), ("ensemble", {"members": 2}), ("swag", {"samples": 4})):
        options |= {"epochs": 12, "batch_size": 64}
        truth = alone(net, data, "gaussian", method, validation=held, **options)
        for mode, source in (("auto", padded(data, 64)), ("shards", shard(data, 7))):
            post = deep.fit(
                net,
                source,
                "gaussian",
                method,
                validation=padded(held, 64),
                distributed=mode,
                **options,
            )
            assert_close(post.predict(x).interval(0.8), truth.predict(x).interval(0.8))
            assert post.verdict.error == pytest.approx(truth.verdict.error)


def check_a_wrapped_module_starts_from_the_first_ranks_weights():
    data, nets = rows(20), [mlp(1), mlp(1)]
    truth = alone(nets[0], data, "gaussian", "map").predict(data[0])
    loader = loading.DataLoader(Rows(*data), 4, shuffle=True, num_workers=1)
    for net in (nets[rank()], nn.parallel.DistributedDataParallel(nets[rank()])):
        assert_close(deep.fit(net, loader, "gaussian", "map").predict(data[0]).total, truth.total)


def _conjugate(method, **options):
    """Of 48 rows, one rank has one batch and the other three. And the exact posterior."""
    x = torch.randn(48, 2) @ torch.tensor([[1.0, 0.5], [0, 0.7]])
    y = x @ torch.tensor([[1.0], [-1.0]]) + torch.randn(48, 1)
    order = (y[:, 0] * x[:, 0]).argsort()
    options |= {"trained": True, "prior_precision": 8.0, "batch_size": 12, "distributed": "shards"}
    own = shard((x[order], y[order]), 12)
    post = deep.fit(nn.Linear(2, 1, bias=False), own, "gaussian", method, **options)
    noise = post.settings["noise"]
    curvature = x.T @ x / noise**2 + 8 * torch.eye(2)
    mean = torch.linalg.solve(curvature, x.T @ y / noise**2)[:, 0]
    expected = (y[:, 0] - x @ mean).square().mean() + (x.T @ x @ curvature.inverse()).trace() / 48
    assert noise**2 == pytest.approx(float(expected), rel=0.1)
    return post._fitted.approximation.members, mean, curvature


def check_vi_and_ivon_find_the_mean_field_optimum():
    for method in ("vi", "ivon"):
        members, mean, curvature = _conjugate(method, epochs=330, members=8)
        sd = curvature.diag() ** -0.5
        for name, truth in (("mean", mean), ("sd", sd)):
            found = torch.stack([getattr(member.normal, name) for member in members])
            error = found.std(0) / 8**0.5
            assert error.max() < 0.06 * sd.max()
            assert ((found.mean(0) - truth).abs() < 4.5 * error + 0.03 * sd).all(), (method, name)


def check_sgld_finds_the_exact_posterior():
    members, mean, curvature = _conjugate("sgld", epochs=270, members=40, samples=20)
    draws = torch.stack([member.stored["weight"][:, 0] for member in members])
    white = (draws - mean) @ torch.linalg.cholesky(curvature)
    # The chains are independent. A finite step may inflate the variance by up to a fifth.
    for by_chain, low, high in ((white.mean(1), 0, 0), ((white**2).mean(1), 1, 1.2)):
        error = 4 * by_chain.std(0) / 40**0.5
        assert error.max() < 0.45
        assert ((low - error < by_chain.mean(0)) & (by_chain.mean(0) < high + error)).all()


class Spy(nn.Linear):
    """Notes the weights and a dropout mask of each training batch."""

    seen = None

    def forward(self, x):
        if self.training:
            Spy.seen.append((self.weight.tolist(), nn.functional.dropout(torch.ones(64)).tolist()))
        return super().forward(x)


def check_only_langevins_noise_is_shared():
    for method, is_shared in (("sgld", True), ("sghmc", True), ("vi", False), ("ivon", False)):
        Spy.seen = []
        deep.fit(Spy(3, 1), rows(20), "gaussian", method, epochs=12, samples=2)
        for ours, theirs in zip(*both(Spy.seen), strict=True):
            assert (ours[0] == theirs[0]) == is_shared, method
            assert ours[1] != theirs[1]


def check_every_method_leaves_all_ranks_alike():
    """Even before the first rank hands its posterior round, which would hide a drift."""
    net, conclude, sums = mlp(3, nn.BatchNorm1d(4), nn.Dropout(0.1)), fitting._concluded, []
    data, held = rows(45, "categorical"), rows(20, "categorical")

    def noting(solution, run):
        stored = Archive.of({"": solution.candidates[0].approximation}, with_networks=True)
        sums.append((checksum(stored.tensors), stored.manifest))
        return conclude(solution, run)

    cases = [(net, method, {}) for method in METHODS]
    cases += [
        (net, "vi", {"prior": "scale_mixture", "accumulate": 2}),
        (net, "ivon", {"mixed_precision": "float16"}),
        ([net, mlp(3)], "ensemble", {"epochs": None}),
    ]
    for module, method, options in cases:
        options = {"epochs": 3, "batch_size": 11, "validation": held} | options
        options |= {"samples": 3} if hasattr(METHODS[method], "samples") else {}
        with mock.patch.object(fitting, "_concluded", noting):
            post = deep.fit(module, data, "categorical", method, **options)
        prediction = post.predict(held[0])
        ours, theirs = both((sums[-1], prediction.mean.tolist(), prediction.sets(0.5).tolist()))
        assert ours == theirs, method
        assert len(set(both(repr(post)))) == 1


def check_batch_statistics_are_of_all_rows():
    x, y = rows(64)
    net, own = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)), shard((x, y), 16)

    def stored(method, **options):
        post = deep.fit(net, own, "gaussian", method, distributed="shards", **options)
        found = post._fitted.approximation
        state = getattr(found, "stored", found.network.state)
        return state["0.running_mean"], state["0.running_var"]

    mean, variance = stored("swag", epochs=2, batch_size=16, samples=2)
    assert_close((mean[0], variance[0]), (x.mean(0), x.var(0, correction=0)))
    assert_close(stored("map", epochs=90, batch_size=64)[0], x.mean(0), rtol=0, atol=1e-3)
    means = stored("batchnorm", batch_size=8, samples=200)[0]
    assert ((means.mean(0) - x.mean(0)).abs() < 4 * means.std(0) / 200**0.5).all()


class Interrupt(nn.Module):
    left = -1

    def forward(self, x):
        Interrupt.left -= self.training
        if Interrupt.left == 0:
            raise KeyboardInterrupt
        return x


def check_a_resumed_run_is_the_uninterrupted_one():
    net = mlp(1, Interrupt(), nn.BatchNorm1d(4), nn.Dropout(0.2))
    data, held = rows(41), rows(20)
    for method in ("map", "sghmc", "ivon"):
        options = {"epochs": 6, "validation": held} | ({} if method == "map" else {"samples": 3})
        run = partial(deep.fit, net, padded(data, 11), "gaussian", method, **options)
        # The second rank needs no access to the file.
        truth, path = run().predict(data[0]), FOLDER / ("absent" if rank() else "") / method
        Interrupt.left = 8
        with pytest.raises(KeyboardInterrupt):
            run(checkpoint=path)
        Interrupt.left = 7  # too few to start again
        found = run(checkpoint=path).predict(data[0])
        Interrupt.left = -1
        assert torch.equal(found.mean, truth.mean)
        assert torch.equal(found.total, truth.total)
    with pytest.raises(InputError, match="world size of 2, and this one has 1"):
        run(checkpoint=FOLDER / method, distributed="off")


def check_members_trained_in_turn_are_those_trained_together():
    run = partial(deep.fit, mlp(1), data := rows(41), "gaussian", "ensemble", members=2, epochs=5)
    together = run().predict(data[0]).mean
    with mock.patch.object(loop, "_WEIGHTS_TOGETHER", 2**22 * rank()):  # one rank decides for both
        assert_close(run().predict(data[0]).mean, together, rtol=0, atol=1e-3)


def check_either_or_both_may_save():
    post = deep.fit(mlp(1), data := rows(20), "gaussian")
    post.save(FOLDER / "both")
    if rank():
        post.save(FOLDER / "one")
    distributed.barrier()
    for name in ("both", "one"):
        found = deep.load(FOLDER / name, mlp(1)).predict(data[0])
        assert torch.equal(found.total, post.predict(data[0]).total)


def check_a_program_that_means_separate_fits_gets_them():
    on_one_rank_only(0)
    net, data = mlp(1), rows(20)
    for source, seed in ((data, rank()), (shard(data, 10), 0), (Stream(*data), 0)):
        with pytest.warns(CrediblyWarning, match="fits alone"):
            found = deep.fit(net, source, "gaussian", "vi", epochs=1, seed=seed)
        truth = alone(net, source, "gaussian", "vi", epochs=1, seed=seed)
        assert torch.equal(found.predict(data[0]).total, truth.predict(data[0]).total)


def check_only_the_first_rank_speaks():
    with (
        contextlib.redirect_stderr(io.StringIO()) as shown,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", CrediblyWarning)
        deep.fit(mlp(1), rows(20), "gaussian", validation=rows(9), progress=True)
    assert both((bool(shown.getvalue()), bool(caught))) == [(True, True), (False, False)]


def check_a_mistake_on_one_rank_is_raised_on_both():
    net, (x, y) = mlp(3), rows(40, "categorical")
    data, own, wrong = (x, y), shard((x, y), 20), y.clone()
    wrong[30] = 7
    deep.fit(net, data, "categorical", epochs=2, checkpoint=FOLDER / "other")
    for module, source, options, message in (
        (net, data, {"seed": rank()}, "differ in their seed"),
        (mlp(3 + rank()), data, {}, "differ in their module"),
        (net, own, {}, "different rows as data"),
        (net, Rows(x, y.roll(rank())), {}, "different rows as data"),
        (net, data, {"validation": own}, "different rows as validation"),
        (net, data, {"distributed": "shards"}, "would count twice"),
        (net, Stream(x, y), {}, "cannot be divided"),
        (net, (x[:1], y[:1]), {}, "too few rows"),
        (net, shard(data, 40), {"distributed": "shards"}, "has no rows"),
        (net, (x, wrong), {}, "share of data has the target 7"),
        (net, (x, wrong), {"epochs": 1}, "share of data has the target 7"),
        (net, data, {"validation": (x, wrong)}, "Row 30 of validation"),
        (net, data, {"epochs": 1, "checkpoint": FOLDER / "absent" / "run"}, "does not exist"),
        (net, data, {"epochs": 1, "checkpoint": FOLDER / "other"}, "another run"),
    ):
        with pytest.raises(InputError, match=message):
            deep.fit(module, source, "categorical", **({"distributed": "whole"} | options))
    (x := x.clone())[30, 0] = torch.nan
    with pytest.raises(deep.TrainingError, match="NaN or an infinity in its inputs"):
        deep.fit(net, (x, y), "categorical", epochs=1)
    full = mock.patch("credibly.deep.core.archive.save_file", side_effect=OSError("No space"))
    with full, pytest.raises(OSError, match="No space"):
        deep.fit(net, own, "categorical", epochs=1, checkpoint=FOLDER / "a", distributed="shards")


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    warnings.filterwarnings("ignore", "The verdict is", CrediblyWarning)
    warnings.filterwarnings("error", "This process fits alone")
    roll_call.PATIENCE = 600  # the machine may be slow
    for name, check in [*globals().items()]:
        if name.startswith("check_") and any(word in name for word in sys.argv[2:] or [""]):
            torch.manual_seed(0)
            check()
            sys.stdout.write(f"passed {name}\n")
