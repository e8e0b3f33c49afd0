"""Print the time of bayesian-torch's epoch over that of plain Adam's, in the peers' environment."""

import torch
from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss

from benchmarks.networks import tasks
from benchmarks.networks.measure import fastest

ROWS = 12_800


def epoch(kind, x, y):
    net = tasks.lenet()
    settings = {"prior_mu": 0, "prior_sigma": 1, "posterior_mu_init": 0, "posterior_rho_init": -3}
    dnn_to_bnn(net, settings | {"type": kind, "moped_enable": False, "moped_delta": 0.5})
    optimizer = torch.optim.Adam(net.to(memory_format=torch.channels_last).parameters(), 1e-3)
    for rows in torch.randperm(len(x)).split(128):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(x[rows]), y[rows])
        (loss + get_kl_loss(net) / len(x)).backward()
        optimizer.step()


def main():
    x, y = (part[:ROWS] for part in tasks.fashion_rows()[0])
    plain, *others = fastest(
        lambda: tasks.train(tasks.lenet(), x, y, 1),
        lambda: epoch("Reparameterization", x, y),
        lambda: epoch("Flipout", x, y),
        repeats=3,
    )
    print(*(seconds / plain for seconds in others))


if __name__ == "__main__":
    main()
