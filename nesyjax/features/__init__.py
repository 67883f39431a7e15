"""Features that are never trained, and the scaling of inputs."""
