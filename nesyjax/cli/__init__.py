"""The `nesyjax` command."""
