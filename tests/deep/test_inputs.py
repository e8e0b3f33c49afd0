"""Data and modules in the forms that people have them, and the errors for the rest."""

import copy
import subprocess
import sys
from collections import UserDict

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils import data as loading

from credibly import InputError, deep


class Records(loading.Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return {"x": self.x[row].numpy(), "label": int(self.y[row]), "text": "words"}


class Stream(loading.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def subset(x, y):
    sampler = loading.SubsetRandomSampler(range(len(x)))
    return loading.DataLoader(
        loading.TensorDataset(x.repeat(2, 1), y.repeat(2)), 8, sampler=sampler
    )


FORMS = {
    "list": lambda x, y: [x, y],
    "numpy": lambda x, y: (x.double().numpy(), y.int().numpy()),
    "float labels in a column": lambda x, y: (x, y.float()[:, None]),
    "dataset": loading.TensorDataset,
    "records": Records,
    "shuffled": lambda x, y: loading.DataLoader(Records(x, y), 8, shuffle=True, drop_last=True),
    "subset": subset,
    "batches": lambda x, y: [
        UserDict(input=a, labels=b) for a, b in zip(x.split(7), y.split(7), strict=True)
    ],
    "stream": lambda x, y: Stream([*zip(x, y, strict=True)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_the_same_posterior(classifier, simulate, fit, form):
    data, held = (simulate(classifier, "categorical", 45) for _ in range(2))
    truth = fit(classifier, data, "categorical", "laplace", validation=held)
    post = fit(
        classifier, FORMS[form](*data), "categorical", "laplace", validation=FORMS[form](*held)
    )
    assert_close(
        post.predict(FORMS[form](*data)).epistemic,
        truth.predict(data[0]).epistemic,
        rtol=0.01,
        atol=0,
    )
    assert post.evaluate(FORMS[form](*data), FORMS[form](*held)) == pytest.approx(
        truth.evaluate(data, held[0]), abs=0.025
    )
    trained = fit(
        classifier,
        FORMS[form](*data),
        "categorical",
        "map",
        epochs=2,
        validation=FORMS[form](*held),
    )
    assert 19 <= trained._held.scores.rows <= 26


def test_a_module_with_two_inputs():
    net, a, b = nn.Bilinear(2, 3, 1), torch.randn(9, 2), torch.randn(9, 3)
    post = deep.fit(net, (a, b, torch.randn(9, 1)), "gaussian", "laplace")
    for inputs in ((a, b), ((a, b), torch.randn(9)), (a, b, torch.randn(9))):
        assert_close(post.predict(inputs).mean, net(a, b))


@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
def test_predictions_have_the_shape_of_the_targets_and_never_broadcast(mlp, simulate, likelihood):
    net = mlp(1)
    x, y = simulate(net, likelihood, 12)
    column, flat = (deep.fit(net, (x, t), likelihood, "laplace").predict(x) for t in (y, y[:, 0]))
    assert (column.mean.shape, flat.mean.shape, flat.total.shape) == ((12, 1), (12,), (12,))
    assert_close(column.epistemic[:, 0], flat.epistemic)
    assert_close(column.log_prob(y[:, 0]), flat.log_prob(y))
    with pytest.raises(InputError, match="shape"):
        flat.log_prob(y[:1])


METHODS = ["auto", "map", "temperature", "laplace", "dropout", "batchnorm", "swag", "ensemble"]


@pytest.mark.parametrize("method", METHODS)
def test_the_module_and_the_global_generator_are_left_as_they_were(mlp, simulate, fit, method):
    net = mlp(3, nn.BatchNorm1d(8), nn.Dropout())
    net[2].eval()
    data, held = (simulate(copy.deepcopy(net), "categorical", 70) for _ in range(2))
    before, state = copy.deepcopy(net), torch.get_rng_state()
    options = {"samples": 3} if method in ("dropout", "batchnorm", "swag") else {}
    posts = [
        fit(net, data, "categorical", method, validation=held, epochs=2, seed=s, **options)
        for s in (0, 0, 1)
    ]
    first, again, other = (post.predict(data[0]) for post in posts)
    assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [m.training for m in net.modules()] == [m.training for m in before.modules()]
    assert all(w.requires_grad and w.grad is None for w in net.parameters())
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first.mean, again.mean)
    assert not torch.equal(first.mean, other.mean)
    assert_close(first.aleatoric + first.epistemic, first.total)
    net[0].weight.data.zero_()
    assert torch.equal(posts[0].predict(data[0]).mean, first.mean)


@pytest.mark.parametrize("options", [{}, {"weights": "all"}], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_dtypes_agree_with_float32(classifier, simulate, dtype, options):
    data = simulate(classifier, "categorical", 200)
    truth = deep.fit(classifier, data, "categorical", "laplace", **options).predict(data[0])
    found = deep.fit(classifier.to(dtype), data, "categorical", "laplace", **options).predict(
        data[0]
    )
    assert found.mean.dtype == torch.promote_types(dtype, torch.float32)
    assert_close(found.mean.float(), truth.mean, rtol=0, atol=0.02)
    assert_close(found.epistemic.float(), truth.epistemic, rtol=0.1, atol=1e-4)


def test_inference_mode_weight_norm_and_a_compiled_wrapper(mlp):
    net = mlp(1)
    with pytest.warns(FutureWarning):
        nn.utils.weight_norm(net[0])
    with torch.inference_mode():
        x = torch.randn(20, 3)
        post = deep.fit(torch.compile(net), (x, x[:, 0]), "gaussian", "laplace", weights="all")
        assert_close(post.predict(x).mean, net(x)[:, 0])


def wrong(y, value):
    return torch.cat([y[:-1], torch.tensor([value])])


BAD_DATA = {
    "Row 39 of data has the target 4. That is out of range": lambda x, y: (x, wrong(y, 4)),
    "has the target -1": lambda x, y: (x, wrong(y, -1)),
    "has the target 0.5": lambda x, y: (x, wrong(y, 0.5)),
    "not a one-hot vector": lambda x, y: (x, nn.functional.one_hot(y, 4)),
    "have 40 and 39 rows": lambda x, y: (x, y[1:]),
    "is an iterator": lambda x, y: iter([(x, y)]),
    "can be read only once": lambda x, y: Stream(zip(x, y, strict=True)),
    "no tensor of targets": lambda x, y: x,
    "has no rows": lambda x, y: (x[:0], y[:0]),
    "no tensor of inputs": lambda x, y: (["some text"], y),
    "must be a DataLoader": lambda x, y: "train.csv",
    "Every label of data is -100": lambda x, y: (x, 0 * y - 100),
}


@pytest.mark.parametrize("method", ["map", "laplace", "swag"])
@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data_are_named(classifier, simulate, message, method):
    data = BAD_DATA[message](*simulate(classifier, "categorical", 40))
    with pytest.raises(InputError, match=message):
        deep.fit(classifier, data, "categorical", method)


@pytest.mark.parametrize(
    ("width", "last", "likelihood", "y", "message"),
    [
        (3, nn.Softmax(1), "categorical", torch.zeros(9), "returns probabilities"),
        (1, nn.Sigmoid(), "bernoulli", torch.zeros(9), "returns probabilities"),
        (1, nn.Identity(), "categorical", torch.zeros(9), 'Use "bernoulli"'),
        (2, nn.Identity(), "bernoulli", torch.zeros(9), 'use "categorical"'),
        (1, nn.Identity(), "bernoulli", torch.full((9,), 2), "a label is 0 or 1"),
        (1, nn.Identity(), "heteroscedastic", torch.zeros(9), "a mean and a log variance"),
        (2, nn.Identity(), "gaussian", torch.zeros(9), r"need \(3, 2\)"),
        (1, nn.Identity(), "gaussian", wrong(torch.zeros(9), torch.nan), "Row 8 .* nan"),
        (1, nn.Identity(), "normal", torch.zeros(9), "Unknown likelihood"),
    ],
)
def test_a_module_that_does_not_suit_its_likelihood(mlp, width, last, likelihood, y, message):
    with pytest.raises(InputError, match=message):
        deep.fit(mlp(width).append(last), (torch.randn(9, 3), y), likelihood)


def test_a_nan_is_never_returned(classifier, simulate):
    x, y = simulate(classifier, "categorical", 20)
    post = deep.fit(classifier, (x, y), "categorical")
    x[13, 1] = torch.nan
    with pytest.raises(InputError, match="row 13 of x is not finite"):
        post.predict(x)
    with pytest.raises(InputError, match="row 13 of data is not finite"):
        deep.fit(classifier, (x, y), "categorical")


def test_a_language_model_with_unshifted_labels_is_refused(tagger):
    ids = torch.randint(5, (4, 9))
    with pytest.raises(InputError, match="shift the labels"):
        deep.fit(tagger, {"input_ids": ids, "labels": ids}, "categorical")


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("laplce", {}, "Did you mean 'laplace'"),
        ("swag", {"epoch": 3}, "Did you mean 'epochs'"),
        ("swag", {"epochs": -1}, "epochs must be"),
        ("map", {"learning_rate": 0.1}, "learning_rate would do nothing"),
        ("map", {"trained": "yes"}, "True or False"),
        ("ensemble", {"members": 1}, "at least 2"),
    ],
)
def test_bad_arguments_are_named(classifier, simulate, method, options, message):
    with pytest.raises(InputError, match=message):
        deep.fit(
            classifier, simulate(classifier, "categorical", 9), "categorical", method, **options
        )


@pytest.mark.slow
def test_a_fit_and_its_page_need_no_jax_and_show_a_bar(tmp_path):
    code = (
        "import sys, torch; from credibly import deep\n"
        "data = torch.randn(9, 3), torch.randn(9)\n"
        "post = deep.fit(torch.nn.Linear(3, 1), data, 'gaussian', progress=True)\n"
        "post.report(sys.argv[1], data)\n"
        "assert not {'jax', 'numpyro', 'pandas'} & sys.modules.keys()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "page.html"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Curvature" in done.stderr


def test_a_module_that_changes_its_inputs_in_place():
    x = torch.randn(20, 3)
    net, before = nn.Sequential(nn.Dropout(inplace=True), nn.Linear(3, 1)), x.clone()
    deep.fit(net, (x, x[:, 0]), "gaussian", "dropout", samples=3).predict(x)
    assert torch.equal(x, before)


SAMPLERS = {
    "weighted": lambda: {"batch_size": 8, "sampler": loading.WeightedRandomSampler([1] * 30, 500)},
    "repeating": lambda: {"sampler": loading.RandomSampler(range(30), True, 90)},
    "buckets": lambda: {"batch_sampler": [rows.tolist() for rows in torch.randperm(30).split(7)]},
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_sampler_neither_repeats_nor_reorders_held_out_rows(classifier, simulate, fit, sampler):
    x, y = simulate(classifier, "categorical", 30)
    data, held = (loading.DataLoader(Records(x, y), **SAMPLERS[sampler]()) for _ in range(2))
    post = fit(classifier, data, "categorical", "map", validation=held)
    assert "On 30 held-out rows" in str(post.verdict)
    assert_close(post.predict(held).mean, classifier(x).softmax(1))


@pytest.mark.parametrize("size", [10, 15, 20])
@pytest.mark.parametrize("kind", [list, tuple])
def test_batches_of_inputs_are_not_taken_for_inputs_and_targets(classifier, simulate, kind, size):
    x, y = simulate(classifier, "categorical", 30)
    post = deep.fit(classifier, (x, y), "categorical", "map")
    assert_close(post.predict(kind(x.split(size))).mean, classifier(x).softmax(1))


def test_what_the_module_cannot_take_is_described(classifier, simulate):
    x, y = simulate(classifier, "categorical", 9)
    with pytest.raises(
        InputError, match=r"inputs with shapes \(3, 3\) and \(3,\).*Targets come last"
    ):
        deep.fit(classifier, (x, y, torch.arange(9)), "categorical")


def test_a_sequence_regression_refuses_padding_and_columns_of_another_length():
    class Steps(nn.Linear):
        def forward(self, x, attention_mask=None):
            return super().forward(x)[..., 0]

    x, y = torch.randn(9, 4, 3), torch.randn(9, 4)
    with pytest.raises(InputError, match="run over the padding"):
        deep.fit(
            Steps(3, 1), {"x": x, "attention_mask": torch.ones(9, 4).tril(), "y": y}, "gaussian"
        )
    with pytest.raises(InputError, match="trained on 4 columns"):
        deep.fit(Steps(3, 1), (x, y), "gaussian", "map", epochs=1).predict(x[:, :1])


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        ("classification", "Did you mean 'categorical'"),
        (nn.CrossEntropyLoss(), "Did you mean 'categorical'"),
        (nn.functional.binary_cross_entropy, "Did you mean 'bernoulli'"),
        (nn.MSELoss(), "Did you mean 'gaussian'"),
        (torch.zeros(4), "as one pair"),
    ],
)
def test_what_is_given_in_place_of_a_likelihood_is_understood(mlp, likelihood, message):
    with pytest.raises(InputError, match=message):
        deep.fit(mlp(2), torch.zeros(4, 3), likelihood)


def test_a_fit_that_trained_nothing_and_checked_nothing_says_so(mlp, simulate):
    data = simulate(net := mlp(2), "categorical", 9)
    assert "give epochs" in str(deep.fit(net, data, "categorical").verdict)
    assert "give epochs" not in str(deep.fit(net, data, "categorical", epochs=1).verdict)
    assert "value" not in repr(deep.fit(net, data, "categorical", "map"))
