"""Tables and figures of runs and scenes."""
