"""The public classes: each has its parameters, its equation and its methods."""
