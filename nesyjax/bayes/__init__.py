"""Variational layers, the ELBO, the EM merge and uncertainty measures."""
