"""Fit laplace-torch at its defaults in the peers' environment, and store what it predicts."""

import sys
import time

import torch
from laplace import Laplace
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.networks.tasks import TASKS


def main(name, seed, tuning, path):
    task = TASKS[name](int(seed))
    train, validation = (DataLoader(TensorDataset(*x), 128) for x in (task.train, task.validation))
    task.net.to(memory_format=torch.contiguous_format)  # it fails on any other
    began = time.perf_counter()
    laplace = Laplace(task.net, "classification")
    laplace.fit(train)
    if tuning == "evidence":
        laplace.optimize_prior_precision(pred_type="glm", method="marglik")
    else:
        laplace.optimize_prior_precision(
            pred_type="glm", method="gridsearch", val_loader=validation, grid_size=10
        )
    fitted = time.perf_counter()
    known = torch.cat([laplace(x) for x in task.test[0].split(128)])
    seconds = {"fit": fitted - began, "predict": time.perf_counter() - fitted}
    unknown = torch.cat([laplace(x) for x in task.unknown.split(128)])
    torch.save({"known": known, "unknown": unknown, "seconds": seconds}, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
