/* Locks that last to the end of a scope, threads, and waits on the monotonic clock. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

#include "shared/clock.h"
#include "shared/error.h"
#include "shared/scope.h"

#define LOCKED(mutex) CLEANUP(release_mutex) pthread_mutex_t *held = acquire_mutex(mutex)

static inline pthread_mutex_t *acquire_mutex(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void release_mutex(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* The thread never takes the program's signals. */
static inline bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                                struct error *err)
{
    sigset_t all, outer;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &outer);
    int status = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &outer, NULL);
    errno = status;
    return status == 0 || error_set_errno(err, "cannot start a thread");
}

/* A negative timeout has no deadline. */
static inline uint64_t deadline_in(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : clock_now_us() + (uint64_t)timeout_ms * US_PER_MS;
}

/* False once the deadline has passed. */
static inline bool wait_before(pthread_cond_t *condition, pthread_mutex_t *mutex,
                               uint64_t deadline_us)
{
    if (deadline_us == NEVER)
        return pthread_cond_wait(condition, mutex) == 0;
    struct timespec deadline = clock_timespec(deadline_us);
    return clock_now_us() < deadline_us &&
           pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline) == 0;
}
