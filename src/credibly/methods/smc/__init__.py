"""Sequential Monte Carlo: one loop, and the tempered sampler that is built on it."""
