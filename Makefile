# Every target sets up what it needs. To choose an interpreter: make test PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin

# An environment is brought up to date in place. Its stamp says when that last succeeded.
READY := .venv/.ready
PEERS_READY := .venv-peers/.ready
DEEP_PEERS_READY := .venv-peers-deep/.ready

.PHONY: demo test test-slow lint docs pictures bench bench-regression bench-networks bench-trust \
	bench-monte-carlo bench-structure bench-intractable bench-losses bench-accelerator \
	bench-clusters bench-limits setup

demo: $(READY)
	@mkdir -p build
	$(BIN)/python examples/election_data.py build/anes96.csv
	$(BIN)/credibly fit build/anes96.csv "vote ~ PID + selfLR + age + educ + income" --family bernoulli

test: $(READY)
	$(BIN)/python -m pytest -n 2 -m "not slow"

test-slow: $(READY)
	$(BIN)/python -m pytest -n 2 -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# Each example's test leaves the picture that it drew in its temporary folder.
pictures: $(READY)
	@mkdir -p build
	$(BIN)/python -m pytest tests/test_docs.py -k draws_its_picture --basetemp build/pictures
	find build/pictures -name '*.png' -exec cp {} docs/examples \;

bench: $(READY) $(PEERS_READY)
	$(BIN)/python -m benchmarks.resources
	$(BIN)/python -m benchmarks.run --peers .venv-peers/bin/python

bench-regression: $(READY) $(PEERS_READY)
	$(BIN)/python -m benchmarks.many_rows
	$(BIN)/python -m benchmarks.criticism
	$(BIN)/python -m benchmarks.regression --peers .venv-peers/bin/python

bench-monte-carlo: $(READY) $(PEERS_READY)
	$(BIN)/python -m benchmarks.monte_carlo.funnels
	$(BIN)/python -m benchmarks.monte_carlo.modes
	$(BIN)/python -m benchmarks.monte_carlo.kernels --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.monte_carlo.evidence --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.monte_carlo.tall nuts
	$(BIN)/python -m benchmarks.monte_carlo.tall blackjax --peers .venv-peers/bin/python

bench-structure: $(READY)
	$(BIN)/python -m benchmarks.structure.inla
	$(BIN)/python -m benchmarks.structure.lattice
	$(BIN)/python -m benchmarks.structure.ep
	$(BIN)/python -m benchmarks.structure.mixtures
	$(BIN)/python -m benchmarks.structure.ratings accuracy
	$(BIN)/python -m benchmarks.structure.ratings scale

bench-intractable: $(READY) .venv-particles/.pinned .venv-pyabc/.pinned
	$(BIN)/python -m benchmarks.intractable.nile
	$(BIN)/python -m benchmarks.intractable.volatility --peers .venv-particles/bin/python
	$(BIN)/python -m benchmarks.intractable.constants
	$(BIN)/python -m benchmarks.intractable.truths
	$(BIN)/python -m benchmarks.intractable.simulators --peers .venv-pyabc/bin/python
	$(BIN)/python -m benchmarks.intractable.abc_trust

bench-losses: $(READY)
	$(BIN)/python -m benchmarks.losses.calibration
	$(BIN)/python -m benchmarks.losses.quantiles
	$(BIN)/python -m benchmarks.losses.outliers
	$(BIN)/python -m benchmarks.losses.sparsity
	$(BIN)/python -m benchmarks.losses.certificates
	$(BIN)/python -m benchmarks.losses.regret
	$(BIN)/python -m benchmarks.networks.certificate

# The development environment has the CPU's JAX, so this uses $(PYTHON), which must see the card.
bench-accelerator:
	PYTHONPATH=src $(PYTHON) -m benchmarks.monte_carlo.accelerator

bench-trust: $(READY)
	$(BIN)/python -m benchmarks.trust.verdicts
	$(BIN)/python -m benchmarks.trust.structured
	$(BIN)/python -m benchmarks.trust.compression
	$(BIN)/python -m benchmarks.trust.choice
	$(BIN)/python -m benchmarks.trust.autoguides

bench-networks: $(READY) $(DEEP_PEERS_READY)
	$(BIN)/python -m benchmarks.networks.many_classes
	$(BIN)/python -m benchmarks.networks.post_hoc --peers .venv-peers-deep/bin/python
	$(BIN)/python -m benchmarks.networks.training_cost --peers .venv-peers-deep/bin/python
	$(BIN)/python -m benchmarks.networks.training
	$(BIN)/python -m benchmarks.networks.uci

bench-clusters: $(READY)
	$(BIN)/python -m benchmarks.clusters.jax_processes
	$(BIN)/python -m benchmarks.clusters.torchrun
	$(BIN)/python -m benchmarks.clusters.dask_simulator

bench-limits: $(READY)
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.endurance

setup: $(READY)

.venv/bin/pip .venv-peers/bin/pip .venv-peers-deep/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("credibly needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/pip=)

$(READY): pyproject.toml constraints.txt | .venv/bin/pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

$(PEERS_READY): benchmarks/peers.txt | .venv-peers/bin/pip
	.venv-peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	@touch $@

$(DEEP_PEERS_READY): benchmarks/networks/peers.txt | .venv-peers-deep/bin/pip
	.venv-peers-deep/bin/python -m pip install --quiet --no-deps --requirement $<
	@touch $@

# A peer whose pins suit no other.
.venv-%/.pinned: benchmarks/intractable/peers-%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@
