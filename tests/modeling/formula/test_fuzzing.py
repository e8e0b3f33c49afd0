"""Any text as a formula or a prior gives a model or an InputError, soon, and is never run.

Set CREDIBLY_FUZZ to a factor, such as 20, for so many times the examples.
"""

import builtins
import json
import os
import signal
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credibly as cb
from credibly.modeling.formula.scalars import in_numpy

pytestmark = [
    pytest.mark.filterwarnings("error::SyntaxWarning"),
    pytest.mark.filterwarnings("ignore::credibly.CrediblyWarning"),
]

FACTOR = int(os.environ.get("CREDIBLY_FUZZ", "1"))
HANG = 60  # seconds of the processor's time, which other work on the machine does not count in
PAYLOADS = [
    "canary()",
    "canary.sing(x)",
    "__import__('builtins').canary()",
    "eval('canary()')",
    "exec('canary()')",
    "(lambda: canary())()",
    "[canary() for _ in 'a']",
    "f'{canary()}'",
    "{canary()}",
    "(a := canary())",
    "x if canary() else x",
    "\uff43anary()",  # Python reads a full-width letter as the plain one
    "str(*[canary()], **{})",
]


def one_of(words):
    return st.sampled_from(words.split() if isinstance(words, str) else words)


def filled(templates, *parts):
    return st.builds(str.format, one_of(templates), *parts)


SMALL = one_of("0 1 2 3 4 7 12 0.5 2.5 -1")
NUMBERS = SMALL | one_of(
    [
        *["99", "100", "101", "1e-320", "1e-300", "1e-30", "1e30", "1e99", "1e300", "1e999", "-0"],
        *["9" * 400, "9" * 5000, "0x" + "f" * 4000, "1_0", "01", "2j", "True", "None", "...", "٣"],
        *["'red'", "''", "b'a'", "[]", "[1,2]", "(1,)", "{}", "9**9**9", "'1'", "'nan'", "1if"],
    ]
)
COLUMNS = one_of(["x", "z", "k", "t", "colour", "size", "`größe (m)`", "名前", "_0_", "_group_0_"])
EXPRESSIONS = st.recursive(
    COLUMNS | NUMBERS | one_of(PAYLOADS),
    lambda inner: (
        filled("log({}) exp({}) scale({}) center({}) C({}) I({}) -{} ({}) sqrt({})", inner)
        | filled("{}+{} {}*{} {}/{} {}**{} {}%{} {}>{} {}=={} ({})&({}) 0<{}<{}", inner, inner)
    ),
    max_leaves=4,
)
FACTORS = st.one_of(
    COLUMNS,
    COLUMNS,
    one_of("0 1"),
    filled("I({}) C({}) offset({}) {} {{{}}}", EXPRESSIONS),
    filled("bs({},df={}) ns({},{}) poly({},{}) bs({},9,{}) C({},ref={})", COLUMNS, NUMBERS),
)
CALLS = filled("rw1({}) rw2({}) ar1({}) gp({}) icar({},map) bym2({},map)", COLUMNS | EXPRESSIONS)
CALLS |= filled("rw1({},period={}) rw2({},period={}) gp({},k={}) gp({},{})", COLUMNS, NUMBERS)
TERMS = st.recursive(
    FACTORS,
    lambda inner: (
        filled("{}+{} {}+{} {}-{} {}*{} {}:{} ({})/({}) ({})%in%({}) ({})*({})", inner, inner)
        | filled("({})**{} ({})^{}", inner, SMALL | NUMBERS)
    ),
    max_leaves=4,
)
RIGHTS = TERMS | filled("x+({}|{}) x+({}||{})", TERMS, TERMS) | filled("{}+{}", TERMS, CALLS)
# Most of those are refused early, so these are well formed, and only their numbers are wild.
SIZES = one_of("1e-320 1e-300 1e-90 1e-20 1e-8 0.5 3 12 1e8 1e20 1e90 1e300")
DEGREES = one_of("1 2 3 7 12 30 40 100")
INPUTS = one_of("x z k t")
INPUTS |= filled("I({}*{}) I({}+{}) I({}**{}) scale({}*{}) I({}//{}) exp({}*{})", INPUTS, SIZES)
SOUND_TERMS = st.one_of(
    INPUTS,
    filled("offset({}) C({}) {}*colour ({}|size) (1|{}) (0+{}||k)", INPUTS),
    filled("rw1({}) rw2({}) ar1({}) gp({}) rw2({},cyclic=True) bym2(k,map)", INPUTS),
    filled("rw1({},period={}) rw2({},period={})", INPUTS, SIZES),
    filled("bs({},df={}) ns({},{}) poly({},{}) bs({},40,{}) gp({},k={})", INPUTS, DEGREES),
)
SOUND_MODELS = st.one_of(
    one_of([("y", "gaussian"), ("sold", "bernoulli"), ("k", "poisson"), ("k", "ordinal")]),
    st.tuples(INPUTS, one_of("gaussian student gamma lognormal negative_binomial quantile")),
)
MODELS = st.one_of(
    st.tuples(st.just("y"), st.just("gaussian")),
    st.tuples(FACTORS, one_of("gaussian bernoulli poisson categorical ordinal gamma quantile")),
    st.tuples(filled("p({},{}) cbind({},{})", EXPRESSIONS, EXPRESSIONS), st.just("binomial")),
    st.tuples(filled("ordered({},{},{})", COLUMNS, NUMBERS, NUMBERS), st.just("ordinal")),
)
NOISE = one_of([*"+-*:/^()~|&`'\".,=<>[]{}%\\#;@! \n\t\0\ud800\u202e\u0301²", *PAYLOADS])
NOISE |= st.characters()

PRIOR_NAMES = one_of(
    "Beta Cauchy Chi2 Exponential Gamma Gumbel HalfCauchy HalfNormal InverseGamma Laplace Logistic "
    "LogNormal LogUniform Normal Pareto StudentT Uniform Weibull Flat Folded HalfStudentT LKJ "
    "Truncated TruncatedNormal"
)
KEYWORDS = one_of([""] * 12 + ["low=", "high=", "scale=", "validate_args=", "*", "**"])
PRIORS = st.recursive(
    st.builds("{}({},{})".format, PRIOR_NAMES, SMALL, SMALL | st.just("")),
    lambda inner: st.builds(
        lambda name, arguments: f"{name}({', '.join(map(''.join, arguments))})",
        PRIOR_NAMES,
        st.lists(st.tuples(KEYWORDS, SMALL | NUMBERS | inner | one_of(PAYLOADS)), max_size=4),
    ),
    max_leaves=2,
)
ARGUMENTS = SIZES | SIZES.map("-{}".format) | one_of("0 1 1e999 None")
SOUND_PRIORS = st.builds("{}({}, {})".format, PRIOR_NAMES, ARGUMENTS, ARGUMENTS | st.just(""))
SOUND_PRIORS |= filled("Normal({},{}) Flat({},{}) LKJ({}) LKJ({})", ARGUMENTS, ARGUMENTS)
SOUND_PRIORS |= filled("Folded({}) Truncated({},low={}) Truncated({},0,{})", SOUND_PRIORS, SIZES)
PARAMETERS = one_of(
    [
        ("y ~ x", "gaussian", "x"),
        ("y ~ x", "gaussian", "sigma"),
        ("sold ~ x", "bernoulli", "Intercept"),
        ("k ~ x", "ordinal", "cutpoints"),
        ("sold ~ x", "zero_inflated_poisson", "zi"),
        ("y ~ (x | k)", "gaussian", "k_corr"),
        ("y ~ ar1(t)", "gaussian", "ar1(t)_rho"),
    ]
)


@st.composite
def mutated(draw, texts):
    """With a few stretches dropped, replaced, or repeated up to thousands of times."""
    text = draw(texts)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.integers(0, 4))
        repeated = one_of([0, 2, 30, 150, 2000]).map(text[start:end].__mul__)
        text = text[:start] + draw(NOISE | repeated) + text[end:]
    return text


def nested(inner, wrappers):
    def wrap(text, wrapper, depth):
        before, after = wrapper.split("{}")
        return before * depth + text + after * depth

    return st.builds(wrap, inner, one_of(wrappers), one_of([2, 9, 19, 21, 99, 300, 1500, 4900]))


class Hang(BaseException):
    """No handler in the library takes it for a fault of the input."""


@contextmanager
def watched():
    """Yields the calls of `canary`, which any code that is run can reach."""
    calls = []

    def canary(*_):
        calls.append("called")
        return 1.0

    def hang(*_):
        raise Hang

    canary.sing = canary
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtins, "canary", canary, raising=False)
        previous = signal.signal(signal.SIGVTALRM, hang)
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG)
        try:
            yield calls
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous)


@pytest.fixture(scope="module")
def rows(simulate):
    frame = simulate()
    awkward = {"größe (m)": frame.z**2, "名前": np.resize([*"甲乙丙丁戊"], len(frame))}
    placeholders = {"_0_": np.cos(frame.x), "_group_0_": np.sin(frame.x)}
    return frame.assign(t=np.arange(len(frame)) // 4, **awkward, **placeholders)


def outcome(rows, formula, family="gaussian", priors=None):
    """The model, or else `None`."""
    graphs = {"map": {"from": ["red", "green", 1, 2], "to": ["green", "blue", 2, 10]}}
    with watched() as calls:
        try:
            model = cb.from_formula(formula, rows, family, priors=priors, graphs=graphs)
            message = str(model) + "."
        except cb.InputError as error:
            model, message = None, str(error)
    assert not calls
    assert message.endswith(".")
    return model


@pytest.mark.parametrize("payload", PAYLOADS)
def test_the_canary_hears_each_payload_that_is_run(payload):
    with watched() as calls:
        eval(payload, {"x": 1})
    assert calls


@pytest.mark.parametrize(
    ("formula", "family", "priors", "message"),
    [
        ("y ~ gp(x, k=3)", "gaussian", {}, "limits are 7 and 1,000"),
        ("y ~ rw1(x, period=1e-320)", "gaussian", {}, "cannot hold a period"),
        ("k ~ rw1(I(z // 1e-20), period=12)", "poisson", {}, "cannot hold a period"),
        ("p(t == x, t == x) ~ z", "binomial", {}, "no trial in any row"),
        ("y ~ offset(z + 1e300)", "gaussian", {}, "Change its units"),
        ("k ~ offset(I(t**3))", "ordinal", {}, "too extreme for float64"),
        ("y ~ x", "gaussian", {"sigma": "LogNormal(1e20)"}, "too large for float64"),
        ("y ~ x", "gaussian", {"x": "Exponential(1e300)"}, "cannot tell from a constant"),
        ("y ~ x", "gaussian", {"x": "Cauchy(0, 1e-20)"}, "cannot tell from a constant"),
    ],
)
def test_what_longer_runs_have_found(rows, formula, family, priors, message):
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula(formula, rows, family, priors=priors)


@pytest.mark.slow
@settings(max_examples=400 * FACTOR)
@given(MODELS, RIGHTS)
def test_formulas_from_a_grammar(rows, model, right):
    outcome(rows, f"{model[0]} ~ {right}", model[1])


@pytest.mark.slow
@settings(max_examples=300 * FACTOR)
@given(SOUND_MODELS, st.lists(SOUND_TERMS, min_size=1, max_size=2))
def test_sound_formulas_with_wild_numbers(rows, model, terms):
    outcome(rows, f"{model[0]} ~ {' + '.join(terms)}", model[1])


@settings(max_examples=120 * FACTOR)
@given(
    mutated((RIGHTS | SOUND_TERMS).map("y ~ {}".format)) | st.lists(NOISE | COLUMNS).map("".join)
)
def test_mutated_formulas_and_garbage(rows, formula):
    outcome(rows, formula)


@pytest.mark.slow
@settings(max_examples=40 * FACTOR)
@given(
    nested(COLUMNS, "({}) I({}) -{} abs({}) (0<{}<9) {}:x ({})*z ({})/k ({}+k)**2 {}**x [{}] {{}}"),
    one_of("y~{} y~I({}) {}~x y~x+({}|k) y~x+(1|{}) y~gp({})"),
)
def test_deep_formulas(rows, text, place):
    outcome(rows, place.format(text))


def check_prior(rows, parameter, text):
    formula, family, name = parameter
    model = outcome(rows, formula, family, {name: text})
    if model and formula == "y ~ x":
        densities = in_numpy(
            lambda at: [t.log_density for t in model.evaluate(at).terms], model.centre()
        )
        assert np.isfinite(densities).all()


@pytest.mark.slow
@settings(max_examples=200 * FACTOR)
@given(PARAMETERS, PRIORS | mutated(PRIORS) | nested(PRIORS, "Folded({}) [{}] -{} Normal({})"))
def test_any_text_as_a_prior(rows, parameter, text):
    check_prior(rows, parameter, text)


@pytest.mark.slow
@settings(max_examples=120 * FACTOR)
@given(PARAMETERS, SOUND_PRIORS)
def test_sound_priors_with_wild_numbers(rows, parameter, text):
    check_prior(rows, parameter, text)


@pytest.mark.slow
def test_the_text_in_a_stored_posterior_is_never_run(frame, tmp_path):
    model = cb.from_formula("y ~ x", frame, priors={"x": "Normal(0, 9)"})
    cb.fit(model, "laplace", check=False).save(path := tmp_path / "post.nc")
    with h5py.File(path) as file:
        manifest = json.loads(file.attrs["credibly_manifest"])

    def predict_with(**changes):
        with h5py.File(path, "r+") as file:
            file.attrs["credibly_manifest"] = json.dumps(
                manifest | {"model": manifest["model"] | changes}
            )
        return cb.load(path).predict({"x": [1.0]})

    assert np.isfinite(predict_with(formula="y ~ 1 + x")).all()
    for payload in PAYLOADS:
        for changes in (
            {"formula": f"y ~ x + I({payload})"},
            {"formula": f"{payload} ~ x"},
            {"priors": {"x": f"Normal({payload})"}},
            {"family": payload},
        ):
            with watched() as calls, pytest.raises(cb.InputError):
                predict_with(**changes)
            assert not calls
