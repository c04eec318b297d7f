"""The op library: a folder for each family, with each kernel beside its gradient rule."""
