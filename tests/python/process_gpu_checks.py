"""What each process of test_processes_gpus.py does: CHECK FOLDER DEVICE.

The folder has module.tgm, which is exchange_programs.every_kind for that device and the CPU.
"""

import gc
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import tegula

CHECK, FOLDER, DEVICE = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
CPU = tegula.load(FOLDER / "module.tgm", device="cpu", threads=1)
RANK, COUNT = CPU.rank, CPU.process_count
RANDOM = np.random.default_rng(RANK)
REPORT = FOLDER / f"report{RANK}.json"
os.environ["TEGULA_EMULATOR_REPORT"] = str(REPORT)


def integers(shape, dtype):
    return RANDOM.integers(-9, 9, shape).astype(dtype)


def check_call(gpu, name, *arguments):
    np.testing.assert_equal(gpu[name](*arguments), CPU[name](*arguments))


def results(gpu):
    # The second call makes graphs, and the third changes them.
    for turns, rows in [(0, 5), (3, 0), (40, 1001)]:
        check_call(gpu, "main", integers((4, 4), np.float32))
        check_call(gpu, "moves", integers((COUNT, 7), np.int8))
        check_call(gpu, "ring", integers((2, 3), np.int32), np.int32(turns))
        check_call(gpu, "shift", integers((rows, 3), np.int16))


def overlap(gpu):
    for _ in range(3):
        check_call(gpu, "main", integers((4, 4), np.float32))


def failures(gpu):
    def check_failure(message, name, *arguments):
        check_call(gpu, "shift", integers((2, 3), np.int16))
        with pytest.raises(tegula.Error, match=message):
            gpu[name](*arguments)

    sizes = "rank 1: .*expected 18 bytes from rank 0, which sent (12|fewer)"
    check_failure(sizes, "shift", integers((2 + RANK, 3), np.int16))
    check_failure("rank 1: .*argument 0", "shift", integers((2, 3 + RANK), np.int16))
    check_failure("different paths", "ring", integers((2, 3), np.int32), np.int32(2 + RANK))
    check_call(gpu, "moves", integers((COUNT, 7), np.int8))


def broken_link(gpu):
    if RANK == 1:
        os.environ["TEGULA_EMULATOR_NCCL_FAILS"] = "2"
    check_call(gpu, "main", integers((4, 4), np.float32))
    with pytest.raises(tegula.Error, match=r"rank 1: .*NCCL fails on cuda:1: unhandled system"):
        gpu["main"](integers((4, 4), np.float32))
    check_call(gpu, "main", integers((4, 4), np.float32))


def main():
    if RANK == COUNT - 1 and "LAST_ASKS_FOR_HOST" in os.environ:
        os.environ["TEGULA_GPU_EXCHANGES"] = "host"
    gpu = tegula.load(FOLDER / "module.tgm", device=DEVICE)
    for name in CHECK.split(","):
        globals()[name](gpu)

    # The driver writes its report when the GPU is let go.
    device = gpu.device
    del gpu
    gc.collect()
    report = json.loads(REPORT.read_text()) if DEVICE != "vulkan" else {}
    REPORT.write_text(json.dumps(report | {"device": device}))


main()
