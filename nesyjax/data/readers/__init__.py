"""The first step of data: files and frames become chunks of examples, with their own types."""
