"""Learning from streams whose tasks nobody announces."""
