"""The tokens that a model has read, their keys and values, and the calls that compute those."""

import contextlib
import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tegula._device import DeviceArray
from tegula._errors import InputError, ResourceError
from tegula._module import Module
from tegula.transformers._description import Description
from tegula.transformers._processes import Processes
from tegula.transformers._releases import CONTINUES_POSITIONS

Array = NDArray[Any]


def _untouched(shape: Sequence[Any], dtype: DTypeLike) -> Array:
    """Zeros that take memory only where they are written. NumPy's would get huge pages."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise ResourceError(f"cannot reserve the cache: {error.strerror}") from None
    with contextlib.suppress(OSError):  # The kernel has none.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


class History:
    """A batch of sequences, each `length` tokens long with its padding.

    Setting `length` back forgets nothing yet: the same tokens are not computed again. Keys and
    values lie on the module's device. Tokens, positions and the mask stay on the host, which can
    then read them without waiting for a GPU.
    """

    def __init__(self, module: Module, description: Description, batch: int) -> None:
        self.module, self._description = module, description
        self.processes = Processes(module)
        self._prefill, self._decode = module["prefill"], module["decode"]
        self.length = 0
        self._computed = 0  # So many tokens have their keys and values in the arrays.
        self._furthest = 0  # The end of what was ever written. A ring has lost what it wrapped on.
        self._is_rescaled = False
        self._is_on_gpu = module.device != "cpu"
        self._sources: Sequence[Array | DeviceArray] = ()
        self._origins: Array = np.zeros(batch, np.int64)  # Equal for rows whose sources are.
        self._extent: list[Array] = []
        self._arrays = list(map(self.placed, self._allocate(batch)))

    def placed(self, array: Array) -> Array | DeviceArray:
        """On the module's device."""
        return self.module.to_device(array) if self._is_on_gpu else array

    def _allocate(self, batch: int) -> list[Array]:
        """Gives an empty cache, on the host."""
        self.batch = batch
        shape = batch, self._description.max_length
        self.tokens, self.positions = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        self.mask = np.zeros(shape, np.bool_)
        return [
            _untouched((batch, *argument.shape[1:]), argument.dtype)
            for argument in self._decode.arguments
            if argument.name.startswith("cache.")
        ]

    def attend_to(self, encoded: Array, masks: Sequence[Array]) -> None:
        """Takes an encoder's output, with its mask if it has one."""
        self._sources = [*masks, *self.module["project"](self.placed(encoded))]
        self._computed = 0
        is_new = [
            any(not np.array_equal(given[row], given[row - 1]) for given in (encoded, *masks))
            for row in range(1, self.batch)
        ]
        self._origins = np.cumsum([0, *is_new])

    def require_room(self, length: int) -> None:
        if length > (most := self._description.max_length):
            raise InputError(f"{length} tokens do not fit in the model's max_length of {most}")

    def append(self, tokens: Array, positions: Array, mask: Array, kept: int) -> Array:
        """The logits of the last `kept` tokens. `mask` covers the earlier ones too."""
        start, end = self.length, self.length + tokens.shape[1]
        self.require_room(end)
        is_same = (self.mask[:, :end] == mask).all(0)
        is_same[start:] &= (self.tokens[:, start:end] == tokens).all(0)
        is_same[start:] &= (self.positions[:, start:end] == positions).all(0)
        common = end if is_same.all() else max(start, int(is_same.argmin()))
        self._computed = min(self._computed, common, end - kept)

        self.tokens[:, start:end], self.positions[:, start:end] = tokens, positions
        self.mask[:, :end] = mask
        return self._compute(end, kept)

    def step(self, tokens: Array) -> Array:
        """Appends a token to each sequence. Its position is the one that `generate` gives."""
        place = self.length
        self.require_room(place + 1)
        self.tokens[:, place], self.mask[:, place] = tokens, True
        if CONTINUES_POSITIONS:
            self.positions[:, place] = self.positions[:, place - 1] + 1
        else:
            self.positions[:, place] = self.mask[:, :place].sum(1)
        self._computed = min(self._computed, place)
        return self._compute(place + 1, 1)

    def _compute(self, end: int, kept: int) -> Array:
        description = self._description
        if description.rescales_after is not None:
            self._follow_rescaling(end, description.rescales_after)
        for ring in description.rings:
            if self._furthest - ring.capacity > max(self._computed - ring.window + 1, 0):
                self._computed = 0
        if self.processes.count > 1 and not self._is_in_step(end, kept):
            self._computed = 0
        if self._computed == 0:
            self._furthest = 0

        parts = []
        while (start := self._computed) < end:
            stop = min(end, start + description.chunk_length)
            for ring in description.rings:
                stop = min(stop, start - start % ring.capacity + ring.capacity)
            self._furthest = max(self._furthest, stop)
            wanted = stop - max(start, end - kept)
            logits = self._call(start, stop, max(wanted, 1))
            self._computed = stop
            if wanted > 0:
                parts.append(logits)
        self.length = end
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _is_in_step(self, end: int, kept: int) -> bool:
        """Whether all processes have as many tokens from earlier calls. One may have let go."""
        new = self.tokens[:, self.length : end], self.positions[:, self.length : end]
        return self.processes.compare(
            *new, self.mask[:, :end], np.array(kept), state=self._computed
        )

    def _follow_rescaling(self, end: int, threshold: int) -> None:
        """Keys that were rotated with other frequencies are kept only where transformers does."""
        extent = self.positions[:, :end].max() + 1
        self._extent, is_rescaled = [np.asarray(extent)], bool(extent > threshold)
        if self._description.rescales_once:
            is_stale = is_rescaled != self._is_rescaled
        else:
            is_stale = self.length == 0 and (is_rescaled or self._is_rescaled)
        if is_stale:
            self._computed = 0
        self._is_rescaled = is_rescaled

    def _call(self, start: int, stop: int, kept: int) -> Array:
        new = self.tokens[:, start:stop], self.positions[:, start:stop], self.mask[:, :stop]
        rest = *self._extent, *self._sources, *self._arrays
        count = stop - start
        if count == 1 and self.batch == 1:
            results = self._decode(*new, *rest)
        elif count == 1 and self._is_on_gpu and "decode_batch" in self.module.functions:
            results = self.module["decode_batch"](*new, *rest)
        else:
            results = self._prefill(*new, np.arange(count - kept, count), *rest)
        self._arrays = results[1:]
        return np.asarray(results[0])

    def select(self, rows: Array) -> None:
        """Makes the batch that of these rows, which may repeat."""
        origins, self._origins = self._origins, self._origins[rows]
        if not np.array_equal(origins, self._origins):  # Beams stay with their source.
            self._sources = [self._rows_of(source, rows) for source in self._sources]

        old = self.tokens, self.positions, self.mask
        used = max(self._furthest, self.length)
        places, arrays = np.flatnonzero(rows != np.arange(len(rows))), None
        if len(rows) != self.batch:
            places, arrays = np.arange(len(rows)), self._allocate(len(rows))
        elif not len(places) or not used:
            return
        for new, array in zip([self.tokens, self.positions, self.mask], old, strict=True):
            new[places, :used] = array[rows[places], :used]

        if arrays is None and self._is_on_gpu and "select" in self.module.functions:
            self._arrays = self.module["select"](self.mask[:, :used], rows, *self._arrays)
            return
        selected = []
        for number, array in enumerate(map(np.asarray, self._arrays)):
            new = array if arrays is None else arrays[number]
            new[places, :, :used] = array[rows[places], :, :used]
            selected.append(self.placed(new))
        self._arrays = selected

    def _rows_of(self, source: Array | DeviceArray, rows: Array) -> Array | DeviceArray:
        chosen: Array = np.asarray(source)[rows]
        return self.placed(chosen) if isinstance(source, DeviceArray) else chosen

    def copy(self) -> "History":
        other = object.__new__(History)
        vars(other).update(vars(self))
        other.batch = 0
        other.select(np.arange(self.batch))
        return other
