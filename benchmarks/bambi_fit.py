"""A Bambi user's script: `python -m benchmarks.bambi_fit FILE FORMULA FAMILY SAMPLER OUT`."""

import sys

import bambi
import pandas as pd

if __name__ == "__main__":
    file, formula, family, sampler, out = sys.argv[1:]
    model = bambi.Model(formula, pd.read_csv(file), family=family)
    fit = model.fit(1000, chains=4, inference_method=sampler, random_seed=0, progressbar=False)
    fit.to_netcdf(out, compress=False, groups=["posterior", "sample_stats"])
