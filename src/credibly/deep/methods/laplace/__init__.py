"""The Laplace approximation, with the generalised Gauss-Newton matrix as its curvature."""
