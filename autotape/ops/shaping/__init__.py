"""Ops that make tensors of a shape, and that reshape, join and rearrange them."""
