"""Write a survey of the 1996 US presidential election as a CSV file.

    python examples/election_data.py build/anes96.csv
    credibly fit build/anes96.csv "vote ~ PID + selfLR + age + educ + income" --family bernoulli

The 944 rows come from the American National Election Studies (electionstudies.org). They are in
the public domain, and statsmodels ships them. `vote` is 0 for Clinton and 1 for Dole.
"""

import argparse
from pathlib import Path

from statsmodels.datasets import anes96

parser = argparse.ArgumentParser(description="Write the 1996 election survey as a CSV file.")
parser.add_argument("path", type=Path)
path = parser.parse_args().path
path.parent.mkdir(parents=True, exist_ok=True)
anes96.load_pandas().data.to_csv(path, index=False, float_format="%.10g")
