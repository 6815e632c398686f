"""CUDA

Kernels that no cache has seen become `sm_90` cubins, through NVRTC in the daemon and through
`nvcc -cubin`. The fork server is warm. For CUB its precompiled header is too: the first job that
includes CUB takes about as long as nvcc, and the second, which precompiles, longer. The 50 kernels
are variants of the first two, and nvcc gets all cores through `xargs`.
"""

import contextlib
import shutil

from figures import record
from harness import private_daemon, samples
from kernel_client import Client, in_turns, kernel_of, on_all_cores, renew, spawner, submitter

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

NVCC = ["nvcc", "-cubin", "-arch=sm_90"]


def lone(case, template, warm_ups):
    cli = submitter("k.cu", "--arch", "sm_90", "-o", "ours.cubin")
    nvcc = spawner(*NVCC, "k.cu", "-o", "theirs.cubin")
    in_turns(warm_ups, cli, before=lambda: renew({"k.cu": template}))
    ours, theirs = in_turns(7, cli, nvcc, before=lambda: renew({"k.cu": template}))
    record(case, via="CLI", ours=ours, peer="nvcc", theirs=theirs)


def many():
    files = {f"k{n}.cu": (SAXPY, SOFTMAX)[n % 2] for n in range(50)}
    client, kernels = Client(), [kernel_of(None, path, [], architecture="sm_90") for path in files]
    cli = submitter(*files, "--arch", "sm_90")
    library, ours = in_turns(3, lambda: client.build(kernels), cli, before=lambda: renew(files))
    theirs = samples(on_all_cores(files, *NVCC, "{}", "-o", "{}bin"), 1)
    record("50 kernels", via="C", ours=library, peer="nvcc", theirs=theirs, detail=True)
    record("50 kernels", via="CLI", ours=ours, peer="nvcc", theirs=theirs)


def main():
    if not shutil.which("nvcc"):
        print("skipped: nvcc is not on PATH")
        return
    with private_daemon() as directory, contextlib.chdir(directory):
        lone("saxpy", SAXPY, warm_ups=1)
        lone("Half-precision softmax", SOFTMAX, warm_ups=0)
        lone("CUB block sum", BLOCK_SUM, warm_ups=2)
        many()


if __name__ == "__main__":
    main()
