"""The peak memory of a last layer with 1,000 classes on 2,048 features, and 10,000 rows."""

import resource
import time
import warnings

import torch

from benchmarks.markdown import header, row
from credibly import CrediblyWarning, deep


def main():
    warnings.simplefilter("ignore", CrediblyWarning)
    torch.manual_seed(0)
    net = torch.nn.Linear(2048, 1000).requires_grad_(False)
    net.weight *= 8

    def rows():
        x = torch.randn(10_000, 2048).relu_()
        return x, torch.multinomial(net(x).softmax(1), 1)[:, 0]

    train, validation = rows(), rows()
    header("", "fit, s", "predict, s", "peak of the process, GB")
    for label, held in (("no validation", None), ("10,000 validation rows", validation)):
        began = time.perf_counter()
        post = deep.fit(net, train, "categorical", "laplace", validation=held)
        fitted = time.perf_counter()
        assert post.predict(validation[0]).epistemic.isfinite().all()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        row(label, f"{fitted - began:.1f}", f"{time.perf_counter() - fitted:.1f}", f"{peak:.2f}")


if __name__ == "__main__":
    main()
