"""Tools for testing models and rules."""

from autotape.testing.gradient_check import check_gradients as check_gradients
from autotape.testing.modes import MODES as MODES, run_model as run_model
