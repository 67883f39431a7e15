"""Pictures of simple solids on a floor, cast ray by ray in JAX."""
