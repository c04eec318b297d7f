"""Rules and their registry, recording, the backward pass and forward mode."""
