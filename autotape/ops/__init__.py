"""The op library: one file per family, with each kernel beside its gradient rule."""
