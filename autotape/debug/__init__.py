"""Explanations, drawings, hooks and anomaly detection, which attach to the core as observers."""
