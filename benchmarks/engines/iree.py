"""IREE, on the same StableHLO. It is slow at its defaults, and no one set of flags is its best."""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import iree.runtime as runtime

from benchmarks.engines.engine import Engine, Loaded, run_compiler, thread_count
from benchmarks.export import Export
from benchmarks.measure import Cost, measure_cost
from benchmarks.models import CONVOLUTIONAL

COMPILER = Path(sys.executable).with_name("iree-compile")
MODULE = "model.vmfb"
STACK_BYTES = 1 << 20  # For a kernel. With the default of 32 KiB, data tiling fails on BERT.
HOST_FLAGS = [
    "--iree-input-type=stablehlo",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    f"--iree-llvmcpu-stack-allocation-limit={STACK_BYTES}",
]
TILINGS = [" --iree-global-opt-data-tiling", "", " --iree-opt-data-tiling"]
IM2COL = " --iree-global-opt-use-im2col-for-convs"
SPIN_MICROSECONDS = 1000


class Iree(Engine):
    def version(self) -> str:
        return version("iree-base-compiler")

    def settings(self, model: str) -> list[str]:
        convolutions = [IM2COL, ""] if model in CONVOLUTIONAL else [""]
        return [
            f"--iree-opt-level={level}{tiling}{convolution}"
            for level in ("O3", "O2")
            for tiling in TILINGS
            for convolution in convolutions
        ]

    def compile(self, export: Export, setting: str, folder: Path) -> Cost:
        flags = HOST_FLAGS + setting.split()
        with measure_cost() as cost:
            run_compiler(COMPILER, export.program, *flags, "-o", folder / MODULE)
        return cost

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        runtime.flags.parse_flags(
            f"--task_topology_group_count={thread_count()}",
            f"--task_worker_spin_us={SPIN_MICROSECONDS}",
            f"--task_worker_stack_size={2 * STACK_BYTES}",
        )
        driver = runtime.get_driver("local-task" if thread_count() > 1 else "local-sync")
        device = driver.create_default_device(allocators=["caching"])

        instance = runtime.VmInstance()
        module = runtime.VmModule.mmap(instance, str(folder / MODULE))
        context = runtime.VmContext(instance, [runtime.create_hal_module(instance, device), module])
        function = module.lookup_function("main")

        # Lists of the VM's own spare each call the conversions of the friendlier interface.
        arguments = runtime.VmVariantList(0)
        for array in export.arrays("input"):
            arguments.push_ref(runtime.asdevicearray(device, array)._buffer_view)

        def call() -> Any:
            results = runtime.VmVariantList(1)
            context.invoke(function, arguments, results)
            return results

        def read(results: Any) -> list[Any]:
            views = [results.get_as_object(i, runtime.HalBufferView) for i in range(len(results))]
            return [runtime.DeviceArray(device, view).to_host().copy() for view in views]

        return Loaded(call, read)
