"""Tools for testing models and rules."""

from autotape.testing.modes import MODES as MODES, run_model as run_model
