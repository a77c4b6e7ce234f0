"""A script: has XLA compile the program in a folder, and dump it there as it is partitioned.

    python xla_process.py FOLDER DEVICE_COUNT shardy|gspmd ARGUMENTS RESULTS [TARGET ...]

ARGUMENTS and RESULTS have a digit for each, which is 1 where XLA may choose the sharding. The
targets are custom calls that may be split along their batch. It needs only jaxlib.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from jaxlib import xla_client


def main(folder: str, devices: str, kind: str, arguments: str, results: str, *targets: str) -> None:
    xla: Any = xla_client
    for target in targets:
        xla.register_custom_call_as_batch_partitionable(target)

    count = int(devices)
    options = xla.CompileOptions()
    options.num_partitions = count
    options.device_assignment = xla.DeviceAssignment.create(np.arange(count).reshape(1, count))

    build = options.executable_build_options
    build.use_spmd_partitioning = True
    build.use_shardy_partitioner = kind == "shardy"
    build.allow_spmd_sharding_propagation_to_parameters = [bool(int(each)) for each in arguments]
    build.allow_spmd_sharding_propagation_to_output = [bool(int(each)) for each in results]
    build.debug_options.xla_dump_to = folder
    build.debug_options.xla_dump_hlo_as_proto = True
    # A dump of one of the later passes shows that the partitioner's is complete.
    build.debug_options.xla_dump_hlo_pass_re = "spmd-partitioning|algsimp|layout"

    client = xla.make_cpu_client(asynchronous=False, num_devices=count)
    client.compile_and_load(Path(folder, "program").read_bytes(), client.devices(), options)


if __name__ == "__main__":
    main(*sys.argv[1:])
