"""Maximum likelihood for the binomial, Poisson and gamma families."""
