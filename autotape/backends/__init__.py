"""The ways to run a graph on arrays, and the policy that picks one."""
