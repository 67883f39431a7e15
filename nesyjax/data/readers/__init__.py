"""Readers of users' data. They hand it on in chunks, as it is, and guess nothing silently."""
