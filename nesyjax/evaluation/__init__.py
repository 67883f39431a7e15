"""Trains learners on streams of tasks, and evaluates them."""
