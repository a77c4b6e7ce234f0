"""Realistic JAX programs, small in size but written as their users write them."""

from programs import networks, science, sequences, training
from programs.catalog import PROGRAMS

__all__ = ["PROGRAMS", "networks", "science", "sequences", "training"]
