"""A pass from graph to graph that turns repeated steps into loops, which compile once."""
