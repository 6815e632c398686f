/* A CUDA kernel: compilectl submit saxpy.cu --arch sm_90 -o saxpy.cubin */
extern "C" __global__ void saxpy(int count, float a, const float *x, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        y[i] += a * x[i];
}
