/* How much longer a client's job may wait for Redis. Its stages share one budget, and a time in
 * which several of them wait counts once. The callers own the clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct budget {
    uint64_t left_us; /* as of `since_us`, while anything waits */
    uint64_t since_us;
    unsigned waiters;
};

/* Returns when the wait must end. */
static inline uint64_t budget_begin_wait(struct budget *budget, uint64_t now_us)
{
    if (budget->waiters++ == 0)
        budget->since_us = now_us;
    bool endless = budget->left_us > UINT64_MAX - budget->since_us;
    return endless ? UINT64_MAX : budget->since_us + budget->left_us;
}

/* A wait is not `charged` if the job could not have gone on meanwhile. */
static inline void budget_end_wait(struct budget *budget, uint64_t now_us, bool charged)
{
    uint64_t spent_us = now_us - budget->since_us;
    if (--budget->waiters == 0 && charged)
        budget->left_us -= spent_us < budget->left_us ? spent_us : budget->left_us;
}
