"""The warm-up of NUTS and HMC, which answers a funnel with new coordinates, then shorter steps."""

from dataclasses import replace

from credibly.methods.forms import Form
from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.program import Program, Segment
from credibly.methods.mcmc.stride import has_slow_energy, tune_stride
from credibly.methods.mcmc.warmup import Chains, first_chains, warm_up
from credibly.methods.method import Run
from credibly.methods.numerics import Stage, collector_paused

_MOST_CHANGES = 2  # the first draws miss the funnel's neck, so the first form may be poor


def _is_troubled(window: Segment) -> bool:
    return bool(window.statistic("diverging").any()) or has_slow_energy(window)


def tuned_chains(crew: Crew, run: Run, count: int, target_accept: float | None) -> Chains:
    name: tuple[int, ...] = (Stage.WARM_UP,)
    written = crew.program.target
    chains, window = warm_up(crew, name, first_chains(crew, run, count), run.progress)
    for change in range(_MOST_CHANGES):
        if window is None or not _is_troubled(window):
            break
        old = chains.form or Form.as_written(written, window.positions, window.gradients)
        if not (old and (form := old.improved(window.positions))):
            break
        with collector_paused():
            crew = crew.running(Program(crew.program.kernel, form.target))
        positions, stranded = (
            form.inward(old.outward(x)) for x in (chains.positions, chains.stranded)
        )
        fresh = Chains.at(positions, crew.program.evaluate(positions)[1])
        fresh = replace(fresh, stranded=stranded, evaluations=chains.evaluations, form=form)
        name = (Stage.WARM_UP, Stage.WARM_UP, change)
        chains, window = warm_up(crew, name, fresh, run.progress)
    return tune_stride(crew, name, chains, target_accept)
