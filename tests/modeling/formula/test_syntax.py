"""Formulas that are wrong, too large, or code."""

import numpy as np
import pytest

import credibly as cb


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "needs a response"),
        ("y = x", "needs a response"),
        ("~ x", "needs a response"),
        ("y ~ x +", "Cannot read the formula"),
        ("y ~ (0) / x", "no term on one side"),
        ("y ~ x ~ z", "Cannot read the formula"),
        ("y ~ log(x", "Cannot read the formula"),
        ("y ~ (x + z]", "only round brackets"),
        ("y ~ `x", "backtick is not closed"),
        ("y ~ my column", "`backticks` around an awkward name"),
        ("y + z ~ x", "left of ~ must be one column"),
        ("y ~ 0", "no term"),
        ("y ~ x + y", "both sides"),
        ("y ~ x^2", r"Write I\(x\*\*2\)"),
        ("y ~ 2:x", "Put arithmetic in I"),
        ("y ~ .", "Name each predictor"),
        ("y ~ x + 1 | colour", "its own brackets"),
        ("y ~ x * (1 | colour)", "its own brackets"),
        ("y ~ (1 | colour | size)", "its own brackets"),
        ("y ~ (1 | )", "both sides of its bar"),
        ("y ~ (1 | colour", "Cannot read the formula"),
        ("y ~ (0 | colour)", "needs an effect"),
        ("y ~ (1 | colour) + (x | colour)", "the same effect"),
        ("y ~ (1 | color)", "Did you mean 'colour'"),
        ("y ~ (1 | x)", "cannot be told from the noise"),
        ("y ~ x:offset(z)", "an offset as a term by itself"),
        ("y ~ bs(x)", r"Write bs\(x, df=5\)"),
        ("y ~ ns(k, df=3)", "needs over 3 distinct values"),
        ("y ~ I(2 * poly(x, 2))", "a predictor by itself"),
        ("y ~ factor(k)", r"Write C\(x\) for factor"),
        ("y ~ as.factor(k)", r"Write C\(x\) for as.factor"),
        ("y ~ np.log(z)", "sin and sqrt, with no prefix"),
        ("y ~ log(z, 2)", "give log one argument"),
        ("y ~ I(x > 0 and z > 1)", "write & for and"),
        ("y ~ color", "Did you mean 'colour'"),
        ("y ~ x * size - x:sise", "Did you mean 'size'"),
        ("y | trials(k) ~ x", r"p\(successes, trials\), with no bar"),
        ("y ~ s(x)", r"For a smooth curve, write gp\(x\)"),
        ("y ~ relevel(colour, ref='red')", r"write C\(colour, ref='red'\)"),
        ("y ~ C(colour, ref='rd')", "Did you mean 'red'"),
        ("y ~ C(colour, base='red')", "with the reference level in quotes"),
        ("y ~ I((x > 3) == TRUE)", "Write True for TRUE"),
        (None, "formula comes first"),
    ],
)
def test_a_wrong_formula_gets_its_fix(formula, message, frame):
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula(formula, frame)


@pytest.mark.parametrize("name", ["Age (yrs)", "dose-mg", "weights (kg)"])
def test_an_awkward_name_without_backticks(name, frame):
    with pytest.raises(cb.InputError, match="Put backticks around"):
        cb.from_formula(f"y ~ z + {name}", frame.rename(columns={"x": name}))


def test_a_family_under_its_name_in_r(frame):
    with pytest.raises(cb.InputError, match="called 'negative_binomial'"):
        cb.from_formula("k ~ x", frame, "negbinomial")


@pytest.mark.parametrize(("column", "ref"), [("colour", "green"), ("k", 10)])
def test_a_chosen_reference_level(column, ref, frame):
    factor = f"C({column},ref={ref!r})"
    model = cb.from_formula(f"y ~ {factor}", frame)
    others = sorted({*frame[column]} - {ref})
    draws = {f"{factor}[{level}]": np.array([n]) for n, level in enumerate(others, 1)}
    draws |= {"Intercept": np.array([10.0]), "sigma": np.ones(1)}
    assert model.specification.reported == ["Intercept", *list(draws)[:2], "sigma"]
    assert model.predict(draws, {column: [others[1], ref]}, True, None).tolist() == [[12, 10]]
    assert model.predict(draws, {column: [others[0]]}, True, None).tolist() == [[11]]


@pytest.mark.parametrize(
    "code",
    [
        "open('made', 'w')",
        "I(x + open('made', 'w').write('a'))",
        "{__import__('os').mkdir('made') or x}",
        "I(x.to_csv('made'))",
        "x.to_csv('made')",
        "I([open('made', 'w') for _ in x])",
        "I((lambda: open('made', 'w'))() + x)",
        "C(x, open('made', 'w'))",
        "log(x, out=open('made', 'w'))",
        """I(x + f"{open('made', 'w')}")""",
        """I(x + eval("open('made', 'w')"))""",
        "`open('made', 'w')`",
        "open('made', 'w').write(x)",
        "{open('made', 'w').write(x)}",
        'I(x == \'` + open("made", "w").write(1) + `\')',
        "x %open('made', 'w').write(1)% k",
    ],
)
@pytest.mark.parametrize("formula", ["y ~ {}", "{} ~ z", "y ~ (1 | {})", "y ~ ({} | k)"])
def test_a_formula_never_runs_code(formula, code, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cb.InputError):
        cb.from_formula(formula.format(code), frame)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("right", "message"),
    [
        pytest.param("x + " * 3000 + "x", "limit is 10,000", id="characters"),
        pytest.param("(" * 21 + "x" + ")" * 21, "nested too deeply", id="brackets"),
        pytest.param("I(" + "x+" * 101 + "x)", "nested too deeply", id="operations"),
        pytest.param("I(" + "-" * 9000 + "x)", "nested too deeply", id="signs"),
        pytest.param("*".join(f"a{i}" for i in range(30)), "over 5,000 terms", id="product"),
        pytest.param("(x + z + k)**99", "over 5,000 terms", id="power"),
        pytest.param("I(x + 9**9**9**9)", "not finite", id="number"),
    ],
)
def test_limits(right, message, frame):
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula(f"y ~ {right}", frame)


def test_a_long_sum_is_within_the_limits(rng, design_of):
    data = {f"x{i}": rng.normal(size=5) for i in range(600)}
    design = design_of(f"y ~ {' + '.join(data)}", data | {"y": range(5)})
    assert list(design) == ["Intercept", *data]
