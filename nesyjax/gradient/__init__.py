"""The trainer that the gradient baselines share, and the rules by which they differ."""
