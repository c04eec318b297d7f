"""The registry, the tape and the backward pass."""
