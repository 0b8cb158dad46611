"""`check`: what a run will be like, from a replay of it that is made before it starts."""
