"""The page of limits states the numbers that the source holds."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np

PAGE = Path(__file__).parents[1] / "docs" / "limits.md"
# How each row of the table starts, in its order, and the constant behind it.
CONSTANTS = {
    "a data file": "modeling.formula.files.refusals.MOST_BYTES",
    "cells of a text": "modeling.formula.files.refusals.MOST_CELLS",
    "cells of a sheet": "modeling.formula.files.workbook.MOST_SHEET_CELLS",
    "last row": "modeling.formula.files.workbook.MOST_SHEET_ROWS",
    "characters in a formula": "modeling.formula.syntax.MOST_CHARACTERS",
    "characters in the text of a prior": "modeling.formula.prior_text.MOST_CHARACTERS",
    "open brackets": "modeling.formula.syntax.MOST_BRACKETS",
    "operations": "modeling.formula.syntax.MOST_DEPTH",
    "terms": "modeling.formula.expansion.MOST_TERMS",
    "multiplications": "modeling.formula.expansion.MOST_MULTIPLICATIONS",
    "coefficients": "modeling.formula.design.MOST_COLUMNS",
    "rows times coefficients": "modeling.formula.design.MOST_ENTRIES",
    "`df`": "modeling.formula.expressions.MOST_DEGREES",
    "groupings": "modeling.formula.syntax.MOST_GROUPINGS",
    "effects": "modeling.formula.encoding.MOST_GROUP_EFFECTS",
    "levels": "modeling.formula.families.levels.MOST_LEVELS",
    "largest magnitude": "modeling.formula.design.MAGNITUDES",
    "numbers in one prediction": "modeling.formula.predictions.MOST_NUMBERS",
    "different gaps": "modeling.formula.terms.autoregression._MOST_GAPS",
    "basis functions": "modeling.formula.terms.process._MOST_SINES",
    "rows times basis functions": "modeling.formula.terms.process._MOST_NUMBERS",
    "regions": "modeling.latent.markov._MOST_CONSTRAINT_NUMBERS",
    "memory that the draws": "methods.target._MOST_BYTES",
    "chains": "methods.mcmc.sampler._MOST_CHAINS",
    "`particles`": "methods.estimates.MOST_PARTICLES",
    "parameters for `vi`": "methods.variational.peak.DENSE_SIZE",
    "parameters without a normal prior": "methods.latent.nested.MOST_HYPERPARAMETERS",
    "coordinates": "methods.ep.method._MOST_COORDINATES",
    "`starts`": "methods.cavi.method._MOST_STARTS",
    "parameters": "methods.simulation.method._MOST_COORDINATES",
    "numbers to compare": "methods.simulation.features._MOST_SUMMARIES",
    "memory that the simulations": "methods.simulation.method._MOST_BYTES",
    "columns of a Gaussian mixture": "models.mixture._MOST_COLUMNS",
    "its rows": "models.mixture._MOST_STATISTICS",
    "topics": "models.lda._MOST_NUMBERS",
    "columns of a [sparse": "models.sparse._MOST_COLUMNS",
    "its columns": "models.sparse._MOST_WORK",
    "nodes": "models.adjacency._MOST_NODES",
    "rank": "factorization.entry._MOST_RANK",
    "numbers in the moments": "factorization.entry._MOST_MOMENTS",
    "numbers that a [particle": "statespace.swarm._MOST_NUMBERS",
    "numbers in the largest array": "online.inputs.MOST_NUMBERS",
    "classes": "sklearn.ridge._MOST_CLASSES",
    "slopes": "sklearn.ridge._MOST_COEFFICIENTS",
    "rows times features": "sklearn.ridge._MOST_WORK",
    "weights": "deep.methods.laplace.curvature.MOST_FULL",
}


def stated(cell):
    numbers = re.findall(r"([\d,]+(?:e-?\d+)?)( GB)?", cell)
    return [float(number.replace(",", "")) * (1e9 if unit else 1) for number, unit in numbers]


def test_each_limit_on_the_page_is_that_of_the_source():
    table = PAGE.read_text().split("\n## ")[0]
    rows = [line.split("|")[2:4] for line in table.splitlines() if line.startswith("|")][2:]
    for (what, limit), (start, constant) in zip(rows, CONSTANTS.items(), strict=True):
        module, name = constant.rsplit(".", 1)
        held = getattr(import_module(f"credibly.{module}"), name)
        assert what.strip().startswith(start)
        assert stated(limit) == np.ravel(held).tolist(), what
