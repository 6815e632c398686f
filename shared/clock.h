/* Durations and deadlines are microseconds on the monotonic clock. */
#pragma once

#include <stdint.h>
#include <time.h>

#define US_PER_MS UINT64_C(1000)
#define US_PER_SECOND UINT64_C(1000000)
#define NEVER UINT64_MAX

static inline uint64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * US_PER_SECOND * 1000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now_us(void)
{
    return clock_now_ns() / 1000;
}

/* NEVER if the duration is. */
static inline uint64_t clock_after(uint64_t start_us, uint64_t duration_us)
{
    return duration_us > NEVER - start_us ? NEVER : start_us + duration_us;
}

static inline struct timespec clock_timespec(uint64_t us)
{
    return (struct timespec){ (time_t)(us / US_PER_SECOND), (long)(us % US_PER_SECOND * 1000) };
}
