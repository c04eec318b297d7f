"""Random draws, and the generator that holds their key."""
