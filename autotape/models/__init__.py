"""Models, their optimizers, and saving their state."""
