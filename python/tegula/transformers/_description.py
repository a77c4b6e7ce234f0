"""What a compiled language model carries as its metadata, so that the file needs no other."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from tegula._errors import InputError

_KEY = "tegula.transformers/1"


@dataclass(frozen=True)
class Ring:
    """The cache of layers that see only a window. Position p lies in slot p % capacity."""

    window: int
    capacity: int  # A multiple of the chunk length, with room for a chunk beside the window.


@dataclass(frozen=True)
class Description:
    auto_class: str
    architecture: str  # The name of transformers' class.
    max_length: int
    chunk_length: int  # The most tokens in a call.
    vocabulary_size: int
    rings: list[Ring]
    # Past this many positions, the rotary frequencies depend on how many there are.
    rescales_after: int | None
    # Whether they change just there, and all tokens are then read again.
    rescales_once: bool
    # The keywords that it was compiled with.
    options: dict[str, Any]
    # These come last, so that a reader with no JSON parser finds the numbers above first.
    config: dict[str, Any]
    generation_config: dict[str, Any]

    def encode(self) -> bytes:
        return json.dumps({_KEY: dataclasses.asdict(self)}, default=str).encode()

    @staticmethod
    def decode(metadata: bytes, source: object) -> "Description":
        try:
            fields = json.loads(metadata)[_KEY]
            return Description(**fields | {"rings": [Ring(**ring) for ring in fields["rings"]]})
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"{source}: not a language model that this release of Tegula has saved"
            ) from None
