#include "distance.h"

#include <stdatomic.h>

#include "../clock.h"
#include "../kernels/copy.h"
#include "frame.h"

enum { LINE = 64, SMALLEST_TRIAL = 2048, LARGEST_TRIAL = 4096, MOST_VOTES = 3 };
#define TRIAL_INTERVAL (250 * MICROSECOND)

bool is_far(const struct distance *distance)
{
    return 2 * distance->far_votes > MOST_VOTES;
}

static int64_t time_of_copy(char *target, const char *source, size_t bytes, bool past_cache)
{
    int64_t start = now();
    copy_bulk(target, source, bytes, past_cache);
    atomic_thread_fence(memory_order_seq_cst); /* the time must include the stores */
    return now() - start;
}

/* Copies the first bytes of a frame one way and the next bytes the other, and says how many that were. */
static size_t try_both_ways(struct distance *distance, char *body, const char *data, size_t bytes)
{
    size_t half = smaller(bytes, LARGEST_TRIAL) / 2 / LINE * LINE;
    for (size_t at = 0; at < 2 * half; at += LINE)
        (void)*(const volatile char *)(data + at); /* or fetching the source would hide the difference */
    int64_t through = time_of_copy(body, data, half, false);
    int64_t past = time_of_copy(body + half, data + half, half, true);
    /* The reader has to fetch from memory what is written past the cache, so that way must win clearly. */
    if (2 * through > 3 * past)
        distance->far_votes += distance->far_votes < MOST_VOTES;
    else
        distance->far_votes -= distance->far_votes > 0;
    return 2 * half;
}

void copy_across(struct distance *distance, char *body, const char *data, size_t bytes)
{
    if (bytes < SMALLEST_TRIAL) {
        copy_bytes(body, data, bytes);
        return;
    }
    size_t copied = 0;
    int64_t time = now();
    if (time >= distance->next_trial) {
        distance->next_trial = time + TRIAL_INTERVAL;
        copied = try_both_ways(distance, body, data, bytes);
    }
    copy_bulk(body + copied, data + copied, bytes - copied, is_far(distance));
}
