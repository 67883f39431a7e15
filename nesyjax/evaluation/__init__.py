"""Runs learners through streams and scores them."""
