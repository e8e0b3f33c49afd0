"""The method `"abc"`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from credibly.common.executors import Lent, check_executor
from credibly.common.options import check_choice, check_flag, check_integer, check_positive
from credibly.errors import InputError
from credibly.methods.method import Run, plain
from credibly.methods.numerics import Stage, stream
from credibly.methods.simulation.campaign import Campaign
from credibly.methods.simulation.chains import Chains
from credibly.methods.simulation.features import DISTANCES, describe
from credibly.methods.simulation.metric import View
from credibly.methods.simulation.pool import Pool
from credibly.methods.simulation.prior import Prior
from credibly.methods.simulation.remarks import remarks
from credibly.methods.simulation.running import Simulations
from credibly.methods.simulation.tolerance import Choice, choose
from credibly.methods.target import Target
from credibly.methods.weights import effective_size, resampled
from credibly.modeling.protocols import Simulating
from credibly.results.result import Origin, Result

_FEWEST_SIMULATIONS, _MOST_SIMULATIONS = 10, 100_000_000
_MOST_COORDINATES, _MOST_BYTES = 200, 8e9
_FEWEST_SUCCESSES = 5
_GROWTH = 4
_PILOT, _MOST_TO_LEARN_FROM = 0.4, 20_000


class Evidence(NamedTuple):
    """What the verdict needs besides the draws."""

    campaign: Campaign
    pool: Pool
    view: View
    choice: Choice


def larger_budget(result: Result) -> int:
    """For the next run. One that was cut short may only need to finish."""
    record = result.record
    return int(max(_GROWTH * record["simulations"], record["options"]["simulations"]))


def method_of(result: Result) -> "ABC":
    """With the options that made `result`, and its executor if that is still open."""
    return ABC(**{**result.record["options"], "executor": result.lent.executor})


@dataclass(frozen=True, kw_only=True)
class ABC:
    """Approximate Bayesian computation, for a model from `from_simulator`.

    Attributes:
        algorithm: `"smc"` simulates in rounds that close in on the posterior, `"rejection"` only
            from the prior, and `"mcmc"` along chains.
        simulations: The budget. It is never exceeded, and the verdict needs none of its own.
        distance: `"euclidean"` between scaled summaries; or `"wasserstein"` or `"energy"` between
            the rows of raw data, whose order then does not count.
        learn_summaries: Whether to compare regressions of the parameters on the summaries, in
            place of those. By default it does where there are more summaries than parameters.
        adjust: Whether to correct accepted draws for their distance from the data, by regression.
        executor: A Dask client or a `concurrent.futures` executor, to run a Python simulator on.
        timeout: The seconds after which one simulation counts as failed.
        draws: How many to return.
    """

    name: ClassVar[str] = "abc"
    needs: ClassVar[type] = Simulating
    _moves_discrete: ClassVar[bool] = True

    algorithm: str = "smc"
    simulations: int = 20_000
    distance: str = "euclidean"
    learn_summaries: bool | None = None
    adjust: bool = True
    executor: Any = None
    timeout: float | None = None
    draws: int = 4000

    def __post_init__(self) -> None:
        check_choice("algorithm", self.algorithm, ("smc", "rejection", "mcmc"))
        check_integer("simulations", self.simulations, _FEWEST_SIMULATIONS, _MOST_SIMULATIONS)
        check_choice("distance", self.distance, ("euclidean", *DISTANCES))
        if self.learn_summaries is not None:
            check_flag("learn_summaries", self.learn_summaries)
        check_flag("adjust", self.adjust)
        if self.executor is not None:
            check_executor(self.executor)
        if self.timeout is not None:
            check_positive("timeout", self.timeout)
        check_integer("draws", self.draws, 1)

    def _check_room(self, target: Target, features: int) -> None:
        target.check_room(self.draws)
        if target.size > _MOST_COORDINATES:
            raise InputError(
                f"The model has {target.size:,} free parameters, and 'abc' takes at most "
                f"{_MOST_COORDINATES}. Draw latent variables inside the simulator."
            )
        if (size := 8 * int(self.simulations) * (features + target.size)) > _MOST_BYTES:
            raise InputError(
                f"The simulations would take {size / 1e9:,.0f} GB, and the limit is "
                f"{_MOST_BYTES / 1e9:.0f} GB. Ask for fewer, or give a shorter summary."
            )

    def _explore(self, campaign: Campaign, rng: np.random.Generator) -> tuple[Pool, bool]:
        """The simulations to make the posterior of, and whether Ctrl-C cut them short."""
        budget, chains, is_interrupted = int(self.simulations), None, False
        try:
            if self.algorithm == "rejection":
                campaign.add_round(None, budget, rng)
            elif self.algorithm == "smc":
                campaign.close_in(budget, rng)
            else:
                campaign.close_in(pilot := int(_PILOT * budget), rng)
                if proposal := campaign.proposal():
                    (chains := Chains(campaign, proposal, budget - pilot, rng)).run()
                else:
                    campaign.add_round(None, budget - pilot, rng)
        except KeyboardInterrupt:
            if (~campaign.rounds.failed).sum() < _FEWEST_SUCCESSES:
                raise
            chains, is_interrupted = None, True
        return (chains or campaign.rounds).pool(), is_interrupted

    def _solve(self, target: Target, run: Run) -> Result:
        model = cast(Simulating, target.model)
        description = describe(model, self.distance, learn=self.learn_summaries)
        self._check_room(target, len(description.names))
        options = plain(replace(self, executor=None))
        settings = {k: v for k, v in options.items() if k not in ("executor", "timeout", "draws")}
        with Simulations(
            model,
            run,
            budget=int(self.simulations),
            settings=settings,
            executor=self.executor,
            timeout=self.timeout,
        ) as simulations:
            prior = Prior(target, stream(run.seed, Stage.START))
            campaign = Campaign(
                prior,
                simulations,
                description,
                model.observed_summary,
                self.learn_summaries,
                self.adjust,
            )
            pool, is_interrupted = self._explore(campaign, stream(run.seed, Stage.FITTING))
        record: dict[str, Any] = {
            "seed": run.seed,
            "options": options,
            "approximation": True,
            "evidence": "simulated",
            "executor": None if self.executor is None else type(self.executor).__name__,
            "simulations": simulations.count,
            "failures": simulations.failures,
            "interrupted": is_interrupted,
        }
        record["remarks"] = remarks(record)
        if len(pool.positions) < _FEWEST_SUCCESSES:
            raise InputError(
                f"Too few simulations succeeded to make a posterior. {' '.join(record['remarks'])} "
                "Narrow the prior to where the simulator works, or raise simulations."
            )
        return self._result(target, run, campaign, pool).noting(**record)

    def _result(self, target: Target, run: Run, campaign: Campaign, pool: Pool) -> Result:
        run.progress("Adjusting")
        metric = campaign.metric(pool, _MOST_TO_LEARN_FROM)
        view = metric(pool.features)
        choice = choose(pool, view, campaign.prior, self.adjust, metric.noise)
        sample = choice.rung.sample
        # Adjustment must not carry a draw to where the simulator does not work.
        weights = sample.weights * ~campaign.rounds.are_among_failures(sample.positions)
        weights = weights / weights.sum() if weights.any() else sample.weights
        chosen = resampled(weights, self.draws, stream(run.seed, Stage.RESAMPLING))
        positions = sample.positions[None, chosen]
        return Result(
            self.name,
            campaign.prior.constrain(positions),
            target.model.axes,
            record={
                "tolerance": choice.rung.tolerance,
                "accepted": len(sample.rows),
                "effective": effective_size(weights),
                "learned_summaries": metric.learned,
            },
            origin=Origin(positions),
            lent=Lent(self.executor),
            mixture=Evidence(campaign, pool, view, choice) if run.check else None,
        )
