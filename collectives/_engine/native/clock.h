/* Time, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

static inline int64_t time_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t now(void)
{
    return time_on(CLOCK_MONOTONIC);
}
