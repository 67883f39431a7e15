"""CBLN: Li, Barnaghi, Enshaeifar and Ganz, "Continual Learning Using Bayesian Neural Networks"."""
