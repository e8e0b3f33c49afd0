"""Whether every rank has come to a call, found through their store without any collective."""

import os
import time

from torch import distributed
from torch.distributed.rendezvous import rendezvous

PATIENCE = 30.0  # seconds
_PAUSE = 0.01


def all_have_come() -> bool:
    """The same answer on every rank that came in time. One that comes later is in the next call."""
    if (group := distributed.group.WORLD) is not None:
        store, rank, count = group.get_group_store(), group.rank(), group.size()
    else:
        store, rank, count = next(rendezvous("env://"))
    run, turn = f"credibly/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", 0
    while store.check([answer := f"{run}/{turn}"]):
        turn += 1
    names, deadline = [f"{answer}/{n}" for n in range(count)], time.monotonic() + PATIENCE
    store.set(names[rank], "here")
    while not (store.check(names) or store.check([answer]) or time.monotonic() > deadline):
        time.sleep(_PAUSE)
    return bool(store.compare_set(answer, "", "all" if store.check(names) else "some") == b"all")
