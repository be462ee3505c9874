#include "pool.h"

#include <string.h>

#include "../kernels/copy.h"
#include "segment.h"

enum { LINE = 64 };

size_t pool_block_bytes(size_t frame_bytes)
{
    return frame_bytes + LONGEST_TYPE_HEADER;
}

void pool_attach(struct pool *pool, char *memory, size_t frame_bytes, int blocks)
{
    *pool = (struct pool){.memory = memory, .block_bytes = pool_block_bytes(frame_bytes), .references = {1}};
    for (int block = blocks - 1; block > 0; block--)
        pool->free[pool->free_count++] = block;
}

static void unrefer(struct pool *pool, int block)
{
    if (!--pool->references[block])
        pool->free[pool->free_count++] = block;
}

static void repay_up_to(struct pool *pool, struct loans *loans, uint64_t slots_read)
{
    while (loans->repaid < loans->made) {
        const struct loan *loan = &loans->items[loans->repaid & (loans->ring->slot_count - 1)];
        if (loan->slot >= slots_read)
            return;
        unrefer(pool, loan->block);
        loans->bytes -= loan->bytes;
        if (++loans->repaid == loans->made)
            LIST_REMOVE(loans, in_list);
    }
}

void pool_collect(struct pool *pool, struct loans *loans)
{
    repay_up_to(pool, loans, ring_slots_read(loans->ring));
}

void pool_lend(struct pool *pool, struct loans *loans, const struct frame *frame)
{
    if (loans->repaid == loans->made)
        LIST_INSERT_HEAD(&pool->borrowers, loans, in_list);
    struct loan loan = {loans->ring->slots_passed - 1, pool->current, frame->length + frame->type_header_bytes};
    loans->items[loans->made++ & (loans->ring->slot_count - 1)] = loan;
    loans->bytes += loan.bytes;
    pool->references[pool->current]++;
}

static bool start_block(struct segment *segment)
{
    struct pool *pool = &segment->pool;
    for (struct loans *loans = LIST_FIRST(&pool->borrowers), *next; loans; loans = next) {
        next = LIST_NEXT(loans, in_list);
        /* A reader that is only cut off may still be reading. */
        bool gone = loans->written_off && neighbour_is_gone(segment, loans->reader);
        repay_up_to(pool, loans, gone ? UINT64_MAX : ring_slots_read(loans->ring));
    }
    if (pool->references[pool->current] > 1 && !pool->free_count)
        return false;
    unrefer(pool, pool->current);
    pool->current = pool->free[--pool->free_count];
    pool->references[pool->current] = 1;
    pool->used = 0;
    return true;
}

bool pool_put(struct segment *segment, const struct frame *frame, const char *type_header, const char *data,
              const struct multicast *multicast)
{
    struct pool *pool = &segment->pool;
    if (multicast->in_plan && !memcmp(multicast, &pool->multicast, sizeof *multicast))
        return true;
    size_t bytes = frame->length + frame->type_header_bytes;
    if (bytes > pool->block_bytes || (pool->used + bytes > pool->block_bytes && !start_block(segment)))
        return false;
    pool->multicast = *multicast;
    pool->latest = pool->current * pool->block_bytes + pool->used;
    pool->used += (bytes + LINE - 1) / LINE * LINE;
    copy_bytes(pool->memory + pool->latest, data, frame->length);
    copy_bytes(pool->memory + pool->latest + frame->length, type_header, frame->type_header_bytes);
    return true;
}
