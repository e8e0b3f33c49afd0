"""Unchanged NumPyro programs give NumPyro's own density, or a plain refusal."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, factor, handlers, plate, sample
from numpyro.contrib.control_flow import cond, scan
from numpyro.distributions import constraints
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from numpyro.infer.util import potential_energy
from scipy import stats

from credibly import InputError, from_numpyro
from credibly.methods.target import Target

X = np.array([-1.3, -0.4, 0.1, 0.6, 1.1, 2.2])
Y = np.array([-0.7, 0.3, 0.2, 1.9, 1.4, 3.1])
GROUP = np.array([0, 2, 1, 1, 0, 2])
COUNTS = np.array([0, 3, 1, 7, 2, 5])
GAPS = np.where(GROUP == 1, np.nan, Y)


def plates():
    tau = sample("tau", dist.HalfCauchy(2.0))
    with plate("group", 3):
        a = sample("a", dist.Normal(0, tau))
        with plate("feature", 2):
            b = sample("b", dist.StudentT(4, 0, 1))
    mean = deterministic("mean", a[GROUP] + b[0, GROUP] * X + b[1, GROUP])
    with plate("row", 6):
        sample("y", dist.Normal(mean, 0.7), obs=Y)


def factors():
    x = sample("x", dist.Gamma(2.0, 3.0))
    factor("once", -(x**3))
    with plate("row", 6):
        factor("each", -x * X**2)


def improper():
    mu = sample("mu", dist.ImproperUniform(constraints.real, (), (6,)))
    sigma = sample("sigma", dist.ImproperUniform(constraints.positive, (), ()))
    sample("y", dist.Normal(mu, sigma), obs=Y)


def dependent_support():
    top = sample("top", dist.Exponential(1.0))
    sample("below", dist.Uniform(-1, top))
    sample("above", dist.TruncatedNormal(0.0, 1.0, low=top))


def simplex():
    p = sample("p", dist.Dirichlet(np.array([[1.0, 2.0, 3.5], [1.0, 1.0, 1.0]])))
    sample("y", dist.Categorical(p[0]), obs=GROUP)
    sample("n", dist.Multinomial(4, p[1]), obs=np.array([0, 3, 1]))


def cholesky():
    corr = sample("corr", dist.LKJCholesky(3, 2.0))
    scale = sample("scale", dist.HalfNormal(np.ones(3)))
    sample("y", dist.MultivariateNormal(scale_tril=scale[:, None] * corr), obs=Y.reshape(2, 3))


def covariance():
    matrix = sample("matrix", dist.Wishart(4.0, np.eye(2)))
    sample("y", dist.MultivariateNormal(np.zeros(2), matrix), obs=Y.reshape(3, 2))


def ordered():
    base = dist.Normal(0, 2).expand([2])
    cuts = sample("cuts", dist.TransformedDistribution(base, dist.transforms.OrderedTransform()))
    sample("y", dist.OrderedLogistic(X, cuts), obs=GROUP)


def zero_sum():
    effect = sample("effect", dist.ZeroSumNormal(1.0, (3,)))
    sample("y", dist.NegativeBinomial2(jnp.exp(effect[GROUP]), 2.5), obs=COUNTS)


def mixture():
    weights = dist.Categorical(sample("weights", dist.Dirichlet(np.ones(2))))
    means = sample("means", dist.Normal(0, 3), sample_shape=(2,))
    sample("y", dist.MixtureSameFamily(weights, dist.Normal(means, 1)), obs=Y)


def counts():
    b = sample("b", dist.Normal(0, 1))
    p = sample("p", dist.Beta(2, 3))
    sample("poisson", dist.Poisson(jnp.exp(b * X)), obs=COUNTS)
    sample("binomial", dist.Binomial(7, p), obs=COUNTS)
    sample("flags", dist.Bernoulli(logits=b * X), obs=COUNTS > 2)
    sample("inflated", dist.ZeroInflatedPoisson(p, jnp.exp(b)), obs=COUNTS)


def scanned_observations():
    rho = sample("rho", dist.Uniform(-1, 1))
    scan(lambda last, y: (sample("y", dist.Normal(rho * last, 1), obs=y), None), 0.0, Y)


def scanned_latents():
    sigma = sample("sigma", dist.HalfNormal(1))

    def step(last, y):
        state = sample("state", dist.Normal(last, sigma))
        sample("y", dist.Normal(state, 0.5), obs=y)
        return state, deterministic("change", state - last)

    scan(step, 0.0, Y)


def conditioned_scan():
    rho = sample("rho", dist.Uniform(-1, 1))
    with handlers.condition(data={"y": jnp.asarray(Y)}):
        scan(lambda last, _: (sample("y", dist.Normal(rho * last, 1)), None), 0.0, None, length=6)


def branches():
    x = sample("x", dist.Normal(0, 1))
    left = lambda _: sample("z", dist.Normal(x, 1.0))  # noqa: E731
    cond(x > 0, left, lambda _: sample("z", dist.Normal(0.0, 2.0)), None)


def masks_and_scales():
    mu = sample("mu", dist.Normal(0, 1))
    with handlers.scale(scale=np.arange(1.0, 7)), handlers.mask(mask=GROUP != 2):
        sample("y", dist.Normal(mu, 1), obs=Y)
    sample("gaps", dist.Normal(mu, 1).mask(~np.isnan(GAPS)), obs=GAPS)


def imputed_by_hand():
    missing = np.flatnonzero(np.isnan(GAPS))
    fill = sample("fill", dist.Normal(0, 1).expand([len(missing)]).mask(False))
    sample("y", dist.Normal(X, 1), obs=jnp.asarray(GAPS).at[missing].set(fill))


def reparametrised():
    tau = sample("tau", dist.HalfNormal(1))
    config = {"a": LocScaleReparam(0), "b": TransformReparam()}
    with handlers.reparam(config=config), plate("group", 3):
        a = sample("a", dist.Normal(1, tau))
        b = sample("b", dist.LogNormal(0, tau))
    sample("y", dist.Normal(a[GROUP], b[GROUP]), obs=Y)


def scoped_with_a_param():
    with handlers.scope(prefix="inner"):
        sample("x", dist.Normal(numpyro.param("shift", 0.3), 1))


def observed_parameter():
    a = sample("a", dist.Normal(0, 1).expand([3]))
    sample("soft_zero_sum", dist.Normal(0, 0.1), obs=a.sum())


def square_observations():
    mean = sample("mean", dist.Normal(0, 1).expand([2, 2]))
    sample("matrix", dist.Normal(mean, 1), obs=Y[:4].reshape(2, 2))
    sample("rows", dist.Normal(mean[0], 1), obs=Y[:4].reshape(2, 2))


PROGRAMS = [
    plates,
    factors,
    improper,
    dependent_support,
    simplex,
    cholesky,
    covariance,
    ordered,
    zero_sum,
    mixture,
    counts,
    scanned_observations,
    scanned_latents,
    conditioned_scan,
    branches,
    masks_and_scales,
    imputed_by_hand,
    reparametrised,
    scoped_with_a_param,
    observed_parameter,
    square_observations,
]


@pytest.mark.filterwarnings("ignore:Out-of-support values")
@pytest.mark.parametrize("program", PROGRAMS)
def test_density_and_gradient_are_numpyros(program, density_of, rng):
    model = from_numpyro(program)
    density = density_of(model)
    expected = jax.jit(
        jax.value_and_grad(lambda x: -potential_energy(program, (), {}, model.layout.split(x)))
    )
    position = rng.normal(size=model.layout.size)
    for x in (position, -position):
        value, gradient = density(x)
        with jax.enable_x64():
            true_value, true_gradient = expected(x)
        assert np.isfinite([value, *gradient]).all()
        np.testing.assert_allclose(value, true_value, rtol=1e-10)
        np.testing.assert_allclose(gradient, true_gradient, rtol=1e-8, atol=1e-10)


def values_at(model, position):
    with jax.enable_x64():
        return Target(model).constrainer(1)(np.asarray(position, float)[None])


def test_parameters_and_deterministic_sites_are_reported_in_order_with_their_plates():
    model = from_numpyro(plates)
    shapes = {name: value.shape for name, value in Target(model).variables.items()}
    assert list(shapes.items()) == [("tau", ()), ("a", (3,)), ("b", (2, 3)), ("mean", (6,))]
    assert model.axes.dims == {"tau": [], "a": ["group"], "b": ["feature", "group"], "mean": [None]}


def test_an_event_axis_is_not_named_after_a_plate():
    def program():
        with plate("group", 3):
            p = sample("p", dist.Dirichlet(np.ones(3)))
            deterministic("first", p[:, 0])
            deterministic("doubled", 2 * p)

    dims = from_numpyro(program).axes.dims
    assert dims == {"p": ["group", None], "first": ["group"], "doubled": [None, None]}


def test_a_constrained_site_in_a_scan_has_its_jacobian_at_every_step(density_of, rng):
    def program():
        scan(lambda last, _: (sample("x", dist.Gamma(3.0, last)), None), 1.0, None, length=5)

    model, free = from_numpyro(program), rng.normal(size=5)
    x = np.exp(free)
    expected = stats.gamma.logpdf(x, 3, scale=1 / np.r_[1, x[:-1]]).sum() + free.sum()
    assert density_of(model)(free)[0] == pytest.approx(expected)
    np.testing.assert_allclose(values_at(model, free)["x"][0], x)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_keeps_each_step_with_its_value(reverse, density_of, rng):
    def program():
        def step(last, y):
            with plate("series", 2):
                state = sample("state", dist.Normal(last + y, 1))
            return state, None

        scan(step, jnp.zeros(2), Y, reverse=reverse)

    model, free = from_numpyro(program), rng.normal(size=12)
    order = slice(None, None, -1 if reverse else 1)
    states = values_at(model, free)["state"][0]
    steps = np.diff(states[order], axis=0, prepend=0)
    expected = stats.norm.logpdf(steps, Y[order, None]).sum()
    assert density_of(model)(free)[0] == pytest.approx(expected)
    assert model.axes.dims == {"state": [None, "series"]}


def test_scaling_a_prior_does_not_scale_its_jacobian(density_of):
    def program():
        with handlers.scale(scale=3.0):
            sample("x", dist.Exponential(1.0))

    assert density_of(from_numpyro(program))([0.4])[0] == pytest.approx(-3 * np.exp(0.4) + 0.4)


def test_an_improper_prior_follows_a_support_that_depends_on_a_parameter():
    def program():
        a = sample("a", dist.Uniform(0, 1))
        sample("b", dist.ImproperUniform(constraints.interval(0, 1 - a), (), ()))

    values = values_at(from_numpyro(program), [2.0, 0.0])
    np.testing.assert_allclose(values["b"], (1 - values["a"]) / 2)


@pytest.mark.parametrize("fix", [handlers.condition, handlers.substitute])
def test_a_site_that_a_handler_fixes_is_no_parameter(fix, density_of):
    def program():
        sample("x", dist.Normal(0, sample("scale", dist.Exponential(1.0))))

    model = from_numpyro(fix(program, data={"scale": 2.0}))
    assert list(model.layout.shapes) == ["x"]
    assert density_of(model)([1.0])[1] == pytest.approx([-1 / 4])


def test_an_intervention_reaches_the_sites_after_it(density_of):
    def program():
        sample("x", dist.Normal(sample("cause", dist.Normal(0, 1)), 1))

    model = from_numpyro(handlers.do(program, data={"cause": 5.0}))
    position = np.zeros(model.layout.size)
    assert density_of(model)(position)[1][-1] == pytest.approx(5)


def test_a_model_may_call_numpy_on_its_data_and_take_shapes_from_them(density_of):
    def program(labels, y):
        levels, codes = np.unique(labels, return_inverse=True)
        a = sample("a", dist.Normal(float(y.mean()), 1).expand([len(levels)]))
        if (y > -5).all():
            sample("y", dist.Normal(a[codes[y > 0]], np.std(y)), obs=y[y > 0])

    a = np.array([0.1, 0.2, 0.3])
    expected = stats.norm.logpdf(a, Y.mean()).sum()
    expected += stats.norm.logpdf(Y, a[GROUP], Y.std())[Y > 0].sum()
    model = from_numpyro(program, np.array(["a", "b", "c"])[GROUP], y=Y)
    assert density_of(model)(a)[0] == pytest.approx(expected)


def test_a_model_may_take_shapes_from_jax_arrays(density_of):
    def program(group):
        sample("a", dist.Normal(0, 1).expand([int(group.max()) + 1]))
        sample("b", dist.Normal(0, 1).expand([len(jnp.unique(group))]))

    model = from_numpyro(program, jnp.asarray(GROUP))
    assert density_of(model)(np.ones(6))[1] == pytest.approx(-np.ones(6))


def regression(x, y):
    slope = sample("slope", dist.Normal(0, 1))
    sample("y", dist.Normal(slope * x, 1), obs=y)


def regression_density(slope, x=X, y=Y):
    return stats.norm.logpdf(slope) + stats.norm.logpdf(y, slope * x).sum()


def test_a_model_may_read_a_data_frame(density_of):
    frame = pd.DataFrame({"x": X, "y": Y}, index=list("uvwxyz"))
    model = from_numpyro(lambda df: regression(df.x.to_numpy(), df["y"].values), frame)
    assert density_of(model)([0.5])[0] == pytest.approx(regression_density(0.5))


@pytest.mark.parametrize("kind", [list, tuple, pd.Series, pd.array])
def test_observations_may_be_any_sequence(kind, density_of):
    model = from_numpyro(regression, X, kind(Y))
    assert density_of(model)([0.5])[0] == pytest.approx(regression_density(0.5))


@pytest.mark.parametrize(("kind", "fix"), [(pd.Series, "to_numpy"), (list, r"np\.asarray")])
@pytest.mark.parametrize(
    "use",
    [
        lambda a, column: dist.Normal(a[0] * column),
        lambda a, column: dist.Normal(a[column]),
        lambda a, column: dist.Normal(a[0], column),
    ],
    ids=["factor", "index", "scale"],
)
def test_a_container_that_jax_cannot_use_is_named_with_the_fix(kind, fix, use):
    def program(column):
        sample("y", use(sample("a", dist.Normal().expand([4])), column), obs=Y)

    with pytest.raises(InputError, match=f"column is a {kind.__name__}, .*{fix}"):
        _ = Target(from_numpyro(program, column=kind((GROUP + 1).tolist()))).gradient


@pytest.mark.parametrize(
    ("y", "cause"),
    [(np.ma.masked_invalid(GAPS), "masked"), (Y.astype(str), "text"), (Y * 1j, "complex")],
)
def test_observations_that_are_not_plain_numbers_are_refused_by_name(y, cause):
    with pytest.raises(InputError, match=f"'y' .*{cause}"):
        from_numpyro(regression, X, y)


def test_an_array_that_jax_has_used_in_float32_keeps_its_digits(density_of):
    y = Y + 1e-9
    earlier = jax.make_jaxpr(lambda mean: y - mean)(0.0)
    value, _ = density_of(from_numpyro(regression, X, y))([0.5])
    assert earlier.out_avals[0].dtype == np.float32
    assert value == pytest.approx(regression_density(0.5, y=y), rel=1e-13)


def test_a_model_may_call_numpy_on_a_float32_jax_array(density_of):
    model = from_numpyro(lambda y: sample("a", dist.Normal(np.median(y))), jnp.float32([1, 2, 9]))
    assert density_of(model)([0.0])[1] == pytest.approx([2])


def test_an_explicit_float32_is_refused_with_the_fix():
    def program():
        rho = sample("rho", dist.Normal())
        scan(lambda last, y: (rho * last + y, None), jnp.zeros((), jnp.float32), Y)

    with pytest.raises(InputError, match="mixes float32"):
        from_numpyro(program)


def test_a_plates_indices_may_index_numpy_data(density_of):
    def program():
        slope = sample("slope", dist.Normal(0, 1))
        with plate("row", 6) as rows:
            sample("y", dist.Normal(slope * X[rows], 1), obs=Y[rows])

    assert density_of(from_numpyro(program))([0.5])[0] == pytest.approx(regression_density(0.5))


def test_scopes_around_and_inside_a_scan_keep_sites_and_jacobians_apart(density_of, rng):
    def series(rate):
        def step(last, _):
            with handlers.scope(prefix="step"):
                return sample("x", dist.Exponential(rate)), None

        scan(step, 1.0, None, length=2)

    def program():
        handlers.scope(series, "slow")(1.0)
        handlers.scope(series, "fast")(3.0)

    model, free = from_numpyro(program), rng.normal(size=4)
    assert model.layout.shapes == {"slow/step/x": (2,), "fast/step/x": (2,)}
    assert density_of(model)(free)[1] == pytest.approx(1 - np.array([1, 1, 3, 3]) * np.exp(free))


def test_hiding_deterministic_sites_does_not_hide_a_jacobian(density_of):
    def program():
        deterministic("twice", 2 * sample("x", dist.Exponential(1.0)))

    model = from_numpyro(handlers.block(program, hide_fn=lambda site: site["type"] != "sample"))
    assert list(Target(model).variables) == ["x"]
    assert density_of(model)([0.4])[0] == pytest.approx(0.4 - np.exp(0.4))


def test_a_param_that_a_key_initialises_is_the_same_in_every_trace(density_of):
    def program():
        sample("x", dist.Normal(numpyro.param("shift", jax.random.normal), 1))

    first, second = (density_of(from_numpyro(program))([0.0])[1] for _ in range(2))
    assert first == second != 0


def test_a_latent_point_mass_is_refused_with_the_fix():
    def program():
        with plate("group", 3):
            sample("copy", dist.Delta(sample("x", dist.Normal()).sum()))

    with pytest.raises(InputError, match=r"'copy' has a Delta .*deterministic"):
        from_numpyro(program)


def test_a_deterministic_site_may_be_a_list_or_a_constant():
    def program():
        x = sample("x", dist.Normal())
        deterministic("pair", [x, -x])
        deterministic("rows", 6)

    values = values_at(from_numpyro(program), [0.5])
    assert (values["pair"].tolist(), values["rows"].tolist()) == ([[0.5, -0.5]], [6])


@pytest.mark.parametrize("narrow", [np.float32, jnp.float32])
def test_float32_data_are_computed_on_in_float64(narrow, density_of):
    x, y = narrow(X), narrow(Y)
    model = from_numpyro(lambda x, y: regression(x / 3, y), x, y)
    expected = regression_density(0.5, np.asarray(x, float) / 3, np.asarray(y, float))
    assert density_of(model)([0.5])[0] == pytest.approx(expected, rel=1e-13)


def test_data_changed_in_place_are_read_again(density_of):
    y = Y.copy()
    model = from_numpyro(regression, X, y)
    density_of(model)([0.5])
    y += 1
    assert density_of(model)([0.5])[0] == pytest.approx(regression_density(0.5, y=Y + 1))


def test_data_that_change_a_parameters_shape_after_the_model_is_built_are_refused():
    def program(group):
        sample("a", dist.Normal(0, 1).expand([group.max() + 1]))

    group = np.zeros(3, int)
    model = from_numpyro(program, group)
    group[0] = 2
    with pytest.raises(InputError, match=r"'a' .*from_numpyro again"):
        _ = Target(model).gradient


def test_new_data_of_one_shape_keep_the_structure():
    first, second = (Target(from_numpyro(regression, X, y)).gradient for y in (Y, Y * 3 + 1))
    assert first.structure == second.structure


def test_counts_with_a_fixed_total_are_refused_by_name_with_the_fix():
    with pytest.raises(InputError, match=r"'counts' is a discrete .* Categorical or Binomial"):
        from_numpyro(lambda: sample("counts", dist.Multinomial(5, np.ones(2) / 2)))


@pytest.mark.parametrize(("x", "y"), [(X, Y[:, None]), (X[:, None], Y)])
def test_a_column_against_a_vector_is_refused(x, y):
    with pytest.raises(InputError, match=r"'y' have shape .* broadcast to \(6, 6\)"):
        from_numpyro(regression, x, y)


def test_a_column_against_a_vector_is_refused_inside_a_plate():
    def program(x, y):
        mean = sample("slope", dist.Normal(0, 1)) * x
        with plate("row", 6):
            sample("y", dist.Normal(mean, 1), obs=y)

    for x, y in [(X, Y[:, None]), (X[:, None], Y)]:
        with pytest.raises(InputError, match=r"broadcast to \(6, 6\)"):
            from_numpyro(program, x, y)


def test_observations_of_another_length_are_refused():
    with pytest.raises(InputError, match=r"'y' have shape \(5,\).*do not match"):
        from_numpyro(regression, X, Y[:5])


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_codes_that_count_from_one_are_refused_with_their_row(convert):
    def program(group):
        a = sample("a", dist.Normal(0, 1).expand([3]))
        sample("y", dist.Normal(a[group], 1), obs=Y)

    with pytest.raises(InputError, match=r"Index 3 in row 1 is out of range .* size 3"):
        _ = Target(from_numpyro(program, convert(GROUP + 1))).gradient


def test_a_plate_that_subsamples_is_refused():
    def program(subsample_size):
        with plate("row", 6, subsample_size=subsample_size):
            sample("x", dist.Normal(0, 1))

    assert from_numpyro(program, 6).layout.size == 6
    with pytest.raises(InputError, match="'row' subsamples"):
        from_numpyro(program, 2)


def test_a_model_that_draws_random_numbers_is_refused():
    def program():
        sample("x", dist.Normal(jax.random.normal(numpyro.prng_key()), 1))

    with pytest.raises(InputError, match="random"):
        from_numpyro(program)


@pytest.mark.parametrize("call", [np.exp, float, lambda x: 1.0 if x > 0 else 2.0])
def test_python_on_a_parameter_is_refused_with_the_fix(call):
    def program():
        sample("y", dist.Normal(call(sample("x", dist.Normal(0, 1))), 1), obs=0.0)

    with pytest.raises(InputError, match=r"use jax\.numpy"):
        from_numpyro(program)


def test_a_model_without_parameters_is_refused():
    with pytest.raises(InputError, match="no parameter"):
        _ = Target(from_numpyro(lambda: sample("y", dist.Normal(0, 1), obs=1.0))).gradient


def test_the_result_of_calling_the_model_is_refused():
    with pytest.raises(InputError, match="model function, not NoneType"):
        from_numpyro(None)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {"ys": Y}, r"takes \(x, y=None\).*unexpected keyword argument 'ys'"),
        ((), {}, "missing a required argument: 'x'"),
        ((jax.random.PRNGKey(0),), {"y": Y}, "random key.*seed="),
        ((jax.random.key(0), X, Y), {}, "random key.*seed="),
    ],
)
def test_a_call_that_does_not_fit_the_model_is_explained(args, kwargs, message):
    def line(x, y=None):
        sample("y", dist.Normal(sample("slope", dist.Normal()) * x), obs=y)

    with pytest.raises(InputError, match=message):
        from_numpyro(line, *args, **kwargs)
