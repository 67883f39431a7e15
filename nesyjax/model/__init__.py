"""A learner bundled with all that it takes to read users' data the same way every time."""
