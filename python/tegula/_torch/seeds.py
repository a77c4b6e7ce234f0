"""Puts a model's random numbers under PyTorch's generator, and so under `torch.manual_seed`."""

import dataclasses
import os
import secrets

import torch

from tegula._program import Program

# A generator that nobody has seeded has 64 random bits, and people's seeds are smaller.
_LEAST_UNCHOSEN_SEED = 1 << 32

# In a forked child: the seed that it inherited, if nobody chose that, and bits of its own.
_salts: dict[int, int] = {}


def _note_fork() -> None:
    if torch.initial_seed() >= _LEAST_UNCHOSEN_SEED:
        _salts[torch.initial_seed()] = secrets.randbits(63)


os.register_at_fork(after_in_child=_note_fork)


def _draw_seed() -> int:
    drawn = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    return drawn ^ _salts.get(torch.initial_seed(), 0)


def following_torch(program: Program) -> Program:
    """A program that draws nothing leaves the generator alone, as the model would."""
    assert isinstance(program.model, str) and program.interface
    if '"stablehlo.rng"' not in program.model:
        return program
    interface = dataclasses.replace(program.interface, draw_seed=_draw_seed)
    return dataclasses.replace(program, interface=interface)
