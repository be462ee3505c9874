#include "ring.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "clock.h"
#include "copy.h"

enum { LINE = 64, LINE_PAIR = 128, PAGE = 4096, INLINE_BYTES = 80 };
enum { SMALLEST_TRIAL = 2048, LARGEST_TRIAL = 4096, MOST_VOTES = 3 };
#define TRIAL_INTERVAL (250 * MICROSECOND)

struct slot {
    alignas(LINE_PAIR) _Atomic uint64_t stamp;
    struct frame frame;
    union {
        char body[INLINE_BYTES];
        struct offer offer; /* if the body is not here */
    };
};

/* Processors fetch cache lines in pairs, so words with different writers stand that far apart. */
struct ring_header {
    alignas(LINE_PAIR) _Atomic uint64_t slots_read;
    _Atomic uint64_t bytes_read;
    alignas(LINE_PAIR) _Atomic uint64_t claimed;
    alignas(LINE_PAIR) atomic_uint asleep[2];
    atomic_uint writers_core; /* counted from 1, since the memory starts as zeros */
};

static uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static uint64_t slot_count(size_t frame_bytes)
{
    return frame_bytes / 256;
}

static uint64_t data_offset(size_t frame_bytes)
{
    return round_up(sizeof(struct ring_header) + slot_count(frame_bytes) * sizeof(struct slot), PAGE);
}

size_t ring_bytes(size_t frame_bytes)
{
    return data_offset(frame_bytes) + FRAMES_IN_AREA * frame_bytes + 2 * LONGEST_DESCRIPTION;
}

void ring_attach(struct ring *ring, char *memory, size_t frame_bytes)
{
    *ring = (struct ring){
        .header = (struct ring_header *)memory,
        .slots = (struct slot *)(memory + sizeof(struct ring_header)),
        .data = memory + data_offset(frame_bytes),
        .slot_count = slot_count(frame_bytes),
        .data_bytes = ring_bytes(frame_bytes) - data_offset(frame_bytes),
        .frame_bytes = frame_bytes,
    };
}

/* Where a frame's body lies in the data area, and how many bytes that uses up. A body is never cut by the area's end.
 */
struct place {
    uint64_t start, bytes, used;
};

static bool is_inline(const struct frame *frame)
{
    return (uint64_t)frame->length + frame->described <= INLINE_BYTES;
}

static struct place place_of(const struct ring *ring, const struct frame *frame)
{
    bool needs_none = is_inline(frame) || frame->flags & FRAME_PULLED;
    uint64_t bytes = needs_none ? 0 : round_up((uint64_t)frame->length + frame->described, LINE);
    uint64_t left = ring->data_bytes - ring->position;
    return bytes <= left ? (struct place){ring->position, bytes, bytes} : (struct place){0, bytes, left + bytes};
}

static struct slot *slot_ahead(const struct ring *ring, unsigned ahead)
{
    return &ring->slots[(ring->slots_passed + ahead) & (ring->slot_count - 1)];
}

static void pass(struct ring *ring, struct place place)
{
    ring->slots_passed++;
    ring->bytes_passed += place.used;
    ring->position = place.start + place.bytes;
}

static bool has_room(const struct ring *ring, struct place place)
{
    return ring->slots_passed - ring->slots_freed < ring->slot_count &&
           ring->bytes_passed + place.used - ring->bytes_freed <= ring->data_bytes;
}

bool ring_is_far(const struct ring *ring)
{
    return 2 * ring->far_votes > MOST_VOTES;
}

static int64_t time_of_copy(char *target, const char *source, size_t bytes, bool past_cache)
{
    int64_t start = now();
    copy_bulk(target, source, bytes, past_cache);
    atomic_thread_fence(memory_order_seq_cst); /* the time must include the stores */
    return now() - start;
}

/* Copies the first bytes of a frame one way and the next bytes the other, and says how many that were. */
static size_t try_both_ways(struct ring *ring, char *body, const char *data, size_t bytes)
{
    size_t half = smaller(bytes, LARGEST_TRIAL) / 2 / LINE * LINE;
    for (size_t at = 0; at < 2 * half; at += LINE)
        (void)*(const volatile char *)(data + at); /* or fetching the source would hide the difference */
    int64_t through = time_of_copy(body, data, half, false);
    int64_t past = time_of_copy(body + half, data + half, half, true);
    /* The reader has to fetch from memory what is written past the cache, so that way must win clearly. */
    if (2 * through > 3 * past)
        ring->far_votes += ring->far_votes < MOST_VOTES;
    else
        ring->far_votes -= ring->far_votes > 0;
    return 2 * half;
}

/* If the reader shares a cache with us, a frame written through it arrives up to twice as fast as one written past it.
 * If not, as between the chiplets of one processor, it is five times slower. Ranks move, so we keep trying both. */
static void copy_the_faster_way(struct ring *ring, char *body, const char *data, size_t bytes)
{
    size_t copied = 0;
    int64_t time = now();
    if (time >= ring->next_trial) {
        ring->next_trial = time + TRIAL_INTERVAL;
        copied = try_both_ways(ring, body, data, bytes);
    }
    copy_bulk(body + copied, data + copied, bytes - copied, ring_is_far(ring));
}

/* The stores that publish, and the loads that see them, are sequentially consistent rather than only release and
 * acquire: else a store could pass the look at the sleeper's flag that follows it, and a wake-up be missed. */

bool ring_write(struct ring *ring, const struct frame *frame, const char *description, const char *data,
                struct offer offer)
{
    struct place place = place_of(ring, frame);
    if (!has_room(ring, place)) {
        ring->slots_freed = atomic_load(&ring->header->slots_read);
        ring->bytes_freed = atomic_load_explicit(&ring->header->bytes_read, memory_order_acquire);
        if (!has_room(ring, place))
            return false;
    }
    struct slot *slot = slot_ahead(ring, 0);
    if (!is_inline(frame))
        slot->offer = offer;
    if (!(frame->flags & FRAME_PULLED)) {
        char *body = place.bytes ? ring->data + place.start : slot->body;
        if (frame->length >= SMALLEST_TRIAL)
            copy_the_faster_way(ring, body, data, frame->length);
        else
            copy_bytes(body, data, frame->length);
        copy_bytes(body + frame->length, description, frame->described);
    }
    slot->frame = *frame;
    pass(ring, place);
    atomic_store(&slot->stamp, ring->slots_passed);
    return true;
}

enum ring_state ring_peek(struct ring *ring, struct frame *frame, const char **body)
{
    struct slot *slot = slot_ahead(ring, 0);
    if (atomic_load(&slot->stamp) != ring->slots_passed + 1)
        return RING_EMPTY;
    *frame = slot->frame; /* only our own copy is checked and used */
    if (!frame_is_sound(frame, ring->frame_bytes))
        return RING_CORRUPT;
    struct place place = place_of(ring, frame);
    /* Even a pulled frame gets a body that can be read, though it means nothing. */
    *body = is_inline(frame) ? slot->body : ring->data + (place.bytes ? place.start : 0);
    return RING_READY;
}

void ring_release(struct ring *ring, const struct frame *frame)
{
    pass(ring, place_of(ring, frame));
    atomic_store_explicit(&ring->header->bytes_read, ring->bytes_passed, memory_order_release);
    atomic_store(&ring->header->slots_read, ring->slots_passed);
}

struct offer ring_offer(const struct ring *ring, unsigned ahead)
{
    struct slot *slot = slot_ahead(ring, ahead);
    bool is_here = atomic_load(&slot->stamp) == ring->slots_passed + ahead + 1;
    return is_here && !is_inline(&slot->frame) ? slot->offer : (struct offer){0};
}

void ring_claim(struct ring *ring, uint64_t position)
{
    atomic_store_explicit(&ring->header->claimed, position, memory_order_release);
}

uint64_t ring_claimed(const struct ring *ring)
{
    return atomic_load_explicit(&ring->header->claimed, memory_order_acquire);
}

void ring_set_writers_core(struct ring *ring, int core)
{
    atomic_store_explicit(&ring->header->writers_core, core + 1, memory_order_relaxed);
}

int ring_writers_core(const struct ring *ring)
{
    return (int)(atomic_load_explicit(&ring->header->writers_core, memory_order_relaxed) - 1);
}

void ring_set_asleep(struct ring *ring, enum ring_side side, bool asleep)
{
    atomic_store(&ring->header->asleep[side], asleep);
}

bool ring_must_wake(struct ring *ring, enum ring_side side)
{
    return atomic_load(&ring->header->asleep[side]) && atomic_exchange(&ring->header->asleep[side], false);
}
