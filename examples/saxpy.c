/* A kernel: compilectl submit saxpy.c -o saxpy.so -- -O3 */
void saxpy(int count, float a, const float *x, float *y)
{
    for (int i = 0; i < count; i++)
        y[i] += a * x[i];
}
