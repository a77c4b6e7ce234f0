"""For test_gpu_runtime.py. Takes a module of `lambda state, x: (state + x, 2 * x)` on 40x48xf32."""

import sys

import numpy as np
import pytest

import tegula


class Foreign:
    """Another library's array, which shows nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


module = tegula.load(sys.argv[1])
x = np.arange(40 * 48, dtype=np.float32).reshape(40, 48)
assert module.device in ("cuda:0", "vulkan:0")

total, doubled = module(x.copy(), x)
assert type(doubled) is np.ndarray
np.testing.assert_array_equal([total, doubled], [2 * x, 2 * x])

# A donated array is updated where it is, and results outlive later calls and the module.
state, results = module.to_device(x), []
for step in range(4):
    after, doubled = module(state, x + step)
    assert after is state
    results.append(doubled)
np.testing.assert_array_equal(state, 5 * x + 6)

given = module.to_device(np.zeros_like(x))
assert module(x.copy(), x, out=(None, given))[1] is given
np.testing.assert_array_equal(given, 2 * x)
with pytest.raises(tegula.InputError, match="expected 40x48xf32, got 40x48xi32"):
    module(x, module.to_device(x.astype(np.int32)))
with pytest.raises(tegula.InputError, match="no code for the device cpu"):
    tegula.load(sys.argv[1], device="cpu")

other = tegula.load(sys.argv[1], device=module.device)
np.testing.assert_array_equal(other(x.copy(), given)[1], 4 * x)

if module.device.startswith("cuda"):
    total, _ = module(Foreign(given), Foreign(results[0]))
    assert isinstance(total, tegula.DeviceArray)
    np.testing.assert_array_equal([total, given], [4 * x, 2 * x])
    module(x.copy(), x + 1, out=(None, Foreign(given)))
    np.testing.assert_array_equal(given, 2 * x + 2)
else:
    with pytest.raises(BufferError):
        given.__dlpack__()

del module, other
np.testing.assert_array_equal(results, [2 * (x + step) for step in range(4)])
print("passed")
