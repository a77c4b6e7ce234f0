"""The machines that a module is tested on, real and emulated."""

from dataclasses import dataclass

from harness import ROOT, TEGULA, compile_program

# `make aarch64` builds it, and `make test` does that first.
ARM_TEGULA = ROOT / "build/aarch64/bin/tegula"

# A folder with a libcuda.so.1 that runs PTX on the CPU.
CUDA_EMULATOR = ROOT / "build/cuda-emulator"


def emulated_cuda(**settings):
    """tests/cuda_driver/driver.cpp lists the settings."""
    words = [f"TEGULA_EMULATOR_{name.upper()}={value}" for name, value in settings.items()]
    return ("env", f"LD_LIBRARY_PATH={CUDA_EMULATOR}", *words, TEGULA)


def shimmed_vulkan(**settings):
    """tests/vulkan_driver/shim.cpp lists the settings."""
    words = [f"TEGULA_SHIM_{name.upper()}={value}" for name, value in settings.items()]
    return ("env", f"LD_LIBRARY_PATH={ROOT}/build/vulkan-shim", *words, TEGULA)


def emulated_arm(cpu):
    assert ARM_TEGULA.exists(), "run `make aarch64`"
    return ("qemu-aarch64", "-cpu", cpu, ARM_TEGULA)


def emulated_x86(cpu):
    return ("qemu-x86_64", "-cpu", cpu, TEGULA)


@dataclass(frozen=True)
class Machine:
    target: str
    arm_cpu: str | None = None  # qemu's name for it.
    runtime: tuple | None = None  # With neither, it runs natively.

    def __str__(self):
        return self.target

    def compile(self, folder, program, flags=()):
        module = compile_program(folder, program, [f"--target={self.target}", *flags])
        module.runtime = emulated_arm(self.arm_cpu) if self.arm_cpu else self.runtime
        return module


HOST = Machine("host")
V2 = Machine("x86-64-v2")
VMVX = Machine("vmvx")
# Each has just the features that its target names, so any other instruction would be illegal.
ARM = Machine("aarch64", "cortex-a53")
ARM_DOTPROD = Machine("aarch64+dotprod", "cortex-a76")
ARM_LATEST = Machine("aarch64+dotprod+i8mm+bf16+fp16fml", "max")
CUDA = Machine("cuda:sm_80", runtime=emulated_cuda())
HOPPER = Machine("cuda:sm_90a", runtime=emulated_cuda())
# Without a GPU, the device is Mesa's lavapipe.
VULKAN = Machine("vulkan", runtime=(ROOT / "tests/validated", TEGULA))
GPUS = [CUDA, VULKAN]
