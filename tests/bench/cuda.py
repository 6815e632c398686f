"""CUDA kernels that miss the cache, through compilectl, beside `nvcc -cubin`."""

import itertools
import shutil
import subprocess
from pathlib import Path

from harness import Report, ctl, median_seconds, private_daemon, seconds

SAXPY = """
extern "C" __global__ void saxpy(float *y, const float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += NUMBER * x[i];
}
"""

SOFTMAX = """
#include <cuda_fp16.h>
extern "C" __global__ void softmax(__half *out, const __half *in, int width) {
    in += blockIdx.x * width, out += blockIdx.x * width;
    float top = -NUMBER, sum = 0;
    for (int i = threadIdx.x; i < width; i += 32) top = fmaxf(top, __half2float(in[i]));
    for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
    for (int i = threadIdx.x; i < width; i += 32) sum += __expf(__half2float(in[i]) - top);
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    for (int i = threadIdx.x; i < width; i += 32) out[i] = __expf(__half2float(in[i]) - top) / sum;
}
"""

BLOCK_SUM = """
#include <cub/block/block_reduce.cuh>
extern "C" __global__ void block_sum(float *out, const float *in) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Reduce::TempStorage storage;
    float sum = Reduce(storage).Sum(NUMBER * in[blockIdx.x * 256 + threadIdx.x]);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
"""

numbers = itertools.count(2)


def new_source(directory: Path, template: str) -> Path:
    """A kernel that no cache has seen."""
    path = directory / "kernel.cu"
    path.write_text(template.replace("NUMBER", f"{next(numbers)}.f"))
    return path


def ours(directory: Path, template: str) -> None:
    ctl("submit", new_source(directory, template), "--arch", "sm_90", "-o", directory / "a.cubin")


def nvcc(directory: Path, template: str) -> None:
    source = new_source(directory, template)
    subprocess.run(
        ["nvcc", "-cubin", "-arch=sm_90", source, "-o", directory / "b.cubin"], check=True
    )


def compare(report: Report, directory: Path, name: str, template: str, first: int) -> None:
    """The `first` jobs start the fork server or precompile a header, and are shown apart."""
    theirs = median_seconds(lambda: nvcc(directory, template), 5)
    for job in range(first):
        report.times(f"{name}, job {job + 1}", seconds(lambda: ours(directory, template)), theirs)
    report.times(name, median_seconds(lambda: ours(directory, template), 11), theirs, 8)


def main() -> None:
    if not shutil.which("nvcc"):
        print("skipped: nvcc is not on PATH")
        return
    report = Report("nvcc -cubin")
    with private_daemon() as directory:
        ctl("status")
        compare(report, directory, "saxpy", SAXPY, first=1)
        compare(report, directory, "half-precision softmax", SOFTMAX, first=0)
        compare(report, directory, "CUB block sum", BLOCK_SUM, first=2)


if __name__ == "__main__":
    main()
