"""The default learner: Bayesian ridge regression on fixed features."""
