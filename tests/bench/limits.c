/* The most that all cores can compute and read, for limits.py. It is built for each target. */
#include <stddef.h>

#if defined(__AVX512F__)
enum {
    LANES = 16,
    CHAINS = 24
};
#elif defined(__AVX__)
enum {
    LANES = 8,
    CHAINS = 12
};
#else
enum {
    LANES = 4,
    CHAINS = 24
};
#endif

/* A core reads several streams faster than one. */
enum {
    STREAMS = 4
};

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

float multiply_add(size_t operations, float factor, int threads);
float read_memory(const vector *data, size_t bytes, int threads);

static float total(const vector *vectors, int count)
{
    float sum = 0;
    for (int i = 0; i < count * LANES; i++)
        sum += vectors[i / LANES][i % LANES];
    return sum;
}

/* Independent chains of fused multiply-adds, each of which counts as two operations. */
float multiply_add(size_t operations, float factor, int threads)
{
    float sum = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
    for (int thread = 0; thread < threads; thread++) {
        vector chains[CHAINS];
        for (int i = 0; i < CHAINS; i++)
            chains[i] = (vector){ 0 } + (float)i;
        for (size_t left = operations / threads / CHAINS / LANES / 2; left > 0; left--) {
#pragma GCC unroll 24
            for (int i = 0; i < CHAINS; i++)
                chains[i] = chains[i] * factor + factor;
        }
        sum += total(chains, CHAINS);
    }
    return sum;
}

float read_memory(const vector *data, size_t bytes, int threads)
{
    size_t length = bytes / sizeof *data / threads / STREAMS;
    float sum = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
    for (int thread = 0; thread < threads; thread++) {
        const vector *part = data + length * STREAMS * thread;
        vector sums[STREAMS] = { 0 };
        for (size_t at = 0; at < length; at++) {
#pragma GCC unroll 4
            for (int i = 0; i < STREAMS; i++)
                sums[i] += part[length * i + at];
        }
        sum += total(sums, STREAMS);
    }
    return sum;
}
