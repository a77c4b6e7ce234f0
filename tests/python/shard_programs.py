"""Writes the StableHLO of one process among several, and measures what such processes hold."""

import sys
from dataclasses import dataclass

import numpy as np

import processes
from harness import TEGULA, tensor_type


@dataclass
class Cut:
    """An array, and into how many parts each of its dimensions is cut."""

    whole: np.ndarray
    parts: tuple = ()
    name: str = ""
    dynamic: bool = False

    @property
    def type(self):
        parts = self.parts or [1] * self.whole.ndim
        sizes = [size // count for size, count in zip(self.whole.shape, parts, strict=True)]
        text = tensor_type(np.broadcast_to(np.zeros((), self.whole.dtype), sizes))
        return text.replace(f"<{sizes[0]}x", "<?x") if self.dynamic else text

    def described(self, count):
        """The processes hold the shards in column-major order, so that ranks are no places."""
        if not self.parts:
            return self.type
        copies = count // int(np.prod(self.parts))
        grid = [*self.parts, copies] if copies > 1 else list(self.parts)
        ranks = np.arange(count).reshape(grid[::-1]).T.ravel()
        text = f"devices=[{','.join(map(str, grid))}]{','.join(map(str, ranks))}"
        text += " last_tile_dim_replicate" if copies > 1 else ""
        return f'{self.type} {{mhlo.sharding = "{{{text}}}"}}'


def program(count, arguments, results, body):
    """The arguments are %a0, %a1 and so on. `body` must define %r0, %r1 and so on."""
    listed = ", ".join(
        f"%a{index}: {cut.described(count)}" + (f' loc("{cut.name}")' if cut.name else "")
        for index, cut in enumerate(arguments)
    )
    values = ", ".join(f"%r{index}" for index in range(len(results)))
    return f"""
    module attributes {{mhlo.num_partitions = {count} : i32, tegula.partitioned}} {{
      func.func @main({listed}) -> ({", ".join(cut.described(count) for cut in results)}) {{
        {body}
        return {values} : {", ".join(cut.type for cut in results)}
      }}
    }}"""


def identity(count, cuts):
    body = "\n".join(
        f"%r{index} = stablehlo.optimization_barrier %a{index} : {cut.type}"
        for index, cut in enumerate(cuts)
    )
    return program(count, cuts, cuts, body)


def run(count, module, *flags, **options):
    return processes.run(count, TEGULA, "run", module, *flags, **options)


MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
os.write(1, b"peak %d\\n" % (usage.ru_maxrss * 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def peak_bytes(count, module, *flags):
    """The largest resident size of any of the processes."""
    command = [sys.executable, "-S", "-c", MEASURE, TEGULA, "run", module, *flags]
    lines = processes.run(count, *command).stdout.splitlines()
    peaks = [int(line.split()[1]) for line in lines if line.startswith("peak ")]
    assert len(peaks) == count
    return max(peaks)
