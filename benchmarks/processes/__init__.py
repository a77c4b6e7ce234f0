"""Sharded programs on several processes, beside JAX on the same cores."""
