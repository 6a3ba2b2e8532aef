"""Compiles and launches kernels through Triton's own driver, and checks them against numpy.

Triton asks PyTorch for memory, the device and the stream. Here they come from HIP directly.
"""

import ctypes
import os

import numpy as np
import triton
import triton.language as tl
from triton.backends.amd.driver import HIPDriver, HIPLauncher, HIPUtils

hip = ctypes.CDLL(os.environ["TRITON_LIBHIP_PATH"])
ANY_DIRECTION = 4


def call(function, *arguments):
    status = function(*arguments)
    assert status == 0, f"{function.__name__} returned {status}"


class Driver(HIPDriver):
    def __init__(self):
        self.utils, self.launcher_cls = HIPUtils(), HIPLauncher
        self.stream = ctypes.c_void_p()
        call(hip.hipStreamCreate, ctypes.byref(self.stream))

    def get_current_device(self):
        return 0

    def get_current_stream(self, _device):
        return self.stream.value


class Tensor:
    def __init__(self, array):
        self.shape, self.dtype = array.shape, array.dtype
        self.size, self.address = ctypes.c_size_t(array.nbytes), ctypes.c_void_p()
        call(hip.hipMalloc, ctypes.byref(self.address), self.size)
        call(hip.hipMemcpy, self.address, array.ctypes, self.size, ANY_DIRECTION)

    def data_ptr(self):
        return self.address.value

    def numpy(self):
        array = np.empty(self.shape, self.dtype)
        call(hip.hipMemcpy, array.ctypes, self.address, self.size, ANY_DIRECTION)
        return array


@triton.jit
def normalise_rows(x, y, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, mask=inside, other=0.0)
    tl.store(y + at, row / tl.sqrt(tl.sum(row * row, 0)), mask=inside)


@triton.jit
def multiply(a, b, c, n, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        inner = start + tl.arange(0, TILE)
        left = tl.load(a + rows * n + inner[None, :])
        total += tl.dot(left, tl.load(b + inner[:, None] * n + columns))
    tl.store(c + rows * n + columns, total)


@triton.jit
def count(values, bins, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(bins + tl.load(values + at), 1)


def main():
    driver, random = Driver(), np.random.default_rng(1)
    triton.runtime.driver.set_active(driver)
    print(driver.get_current_target(), driver.utils.get_device_properties(0))

    x = random.random((5, 700), np.float32)
    y = Tensor(np.zeros_like(x))
    kernel = normalise_rows[(5,)](Tensor(x), y, 700, BLOCK=1024)
    expected = x / np.linalg.norm(x, axis=1, keepdims=True)
    np.testing.assert_allclose(y.numpy(), expected, rtol=1e-5)
    print("registers", kernel.n_regs, "spills", kernel.n_spills)

    a, b = random.integers(-4, 5, (2, 128, 128)).astype(np.float16)
    c = Tensor(np.zeros((128, 128), np.float32))
    multiply[(2, 2)](Tensor(a), Tensor(b), c, 128, TILE=64)
    np.testing.assert_array_equal(c.numpy(), a.astype(np.float32) @ b)

    values = random.integers(0, 10, 1024, np.int32)
    for cooperative in (False, True):
        bins = Tensor(np.zeros(10, np.int32))
        count[(4,)](
            Tensor(values), bins, BLOCK=256, launch_cooperative_grid=cooperative
        )
        np.testing.assert_array_equal(bins.numpy(), np.bincount(values))

    try:
        count[(4,)](Tensor(values), HostTensor(values), BLOCK=256)
    except ValueError:
        return
    raise AssertionError("a pointer to pageable memory was accepted")


class HostTensor:
    """Triton's driver asks HIP about each pointer, and must refuse this one."""

    def __init__(self, array):
        self.dtype, self.data_ptr = array.dtype, lambda: array.ctypes.data


if __name__ == "__main__":
    main()
