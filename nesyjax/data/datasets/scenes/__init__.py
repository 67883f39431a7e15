"""Generated scenes: Sketch and Clevr-style ones."""
