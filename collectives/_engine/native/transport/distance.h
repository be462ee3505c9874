/* Writing to shared memory that another core will read.
 *
 * If the reader shares a cache with us, data written through it arrives up to twice as fast as data written past it.
 * If not, as between the chiplets of one processor, it is five times slower. Ranks move, so we keep trying both.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct distance {
    int64_t next_trial;
    int far_votes;
};

/* Whether the reader seems to share no cache with us at present. */
bool is_far(const struct distance *distance);
void copy_across(struct distance *distance, char *body, const char *data, size_t bytes);
