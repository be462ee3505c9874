#include "ring.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "../kernels/copy.h"

enum { LINE = 64, LINE_PAIR = 128, PAGE = 4096, INLINE_BYTES = 80 };

struct slot {
    alignas(LINE_PAIR) _Atomic uint64_t stamp;
    struct frame frame;
    union {
        char body[INLINE_BYTES];
        struct {
            struct offer offer;      /* if the body is not here */
            uint64_t board_position; /* if it is on the board */
        };
    };
};

/* Processors fetch cache lines in pairs, so words with different writers stand that far apart. */
struct ring_header {
    alignas(LINE_PAIR) _Atomic uint64_t slots_read;
    _Atomic uint64_t bytes_read, board_read;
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

size_t area_bytes(size_t frame_bytes)
{
    return FRAMES_IN_AREA * frame_bytes + 2 * LONGEST_DESCRIPTION;
}

size_t ring_bytes(size_t frame_bytes)
{
    return data_offset(frame_bytes) + area_bytes(frame_bytes);
}

void ring_attach(struct ring *ring, char *memory, size_t frame_bytes)
{
    *ring = (struct ring){
        .header = (struct ring_header *)memory,
        .slots = (struct slot *)(memory + sizeof(struct ring_header)),
        .data = memory + data_offset(frame_bytes),
        .slot_count = slot_count(frame_bytes),
        .data_bytes = area_bytes(frame_bytes),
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

/* The stores that publish, and the loads that see them, are sequentially consistent rather than only release and
 * acquire: else a store could pass the look at the sleeper's flag that follows it, and a wake-up be missed. */

static bool find_room(struct ring *ring, struct place place)
{
    if (has_room(ring, place))
        return true;
    ring->slots_freed = atomic_load(&ring->header->slots_read);
    ring->bytes_freed = atomic_load_explicit(&ring->header->bytes_read, memory_order_acquire);
    return has_room(ring, place);
}

static void publish(struct ring *ring, struct slot *slot, const struct frame *frame, struct place place)
{
    slot->frame = *frame;
    pass(ring, place);
    atomic_store(&slot->stamp, ring->slots_passed);
}

bool ring_write(struct ring *ring, const struct frame *frame, const char *description, const char *data,
                struct offer offer)
{
    struct place place = place_of(ring, frame);
    if (!find_room(ring, place))
        return false;
    struct slot *slot = slot_ahead(ring, 0);
    if (!is_inline(frame))
        slot->offer = offer;
    if (!(frame->flags & FRAME_PULLED)) {
        char *body = place.bytes ? ring->data + place.start : slot->body;
        copy_across(&ring->distance, body, data, frame->length);
        copy_bytes(body + frame->length, description, frame->described);
    }
    publish(ring, slot, frame, place);
    return true;
}

/* The frame still uses up its place in the data area, so that a writer can run just as far ahead either way. */
bool ring_refer(struct ring *ring, const struct frame *frame, uint64_t position)
{
    struct place place = place_of(ring, frame);
    if (!find_room(ring, place))
        return false;
    if (ring_board_needed(ring) == UINT64_MAX)
        ring->board_start = position;
    ring->board_end = position + frame->length + frame->described;
    struct slot *slot = slot_ahead(ring, 0);
    slot->offer = (struct offer){0};
    slot->board_position = position;
    struct frame flagged = *frame;
    flagged.flags = FRAME_ON_BOARD;
    publish(ring, slot, &flagged, place);
    return true;
}

uint64_t ring_board_needed(const struct ring *ring)
{
    uint64_t read = atomic_load_explicit(&ring->header->board_read, memory_order_acquire);
    return read >= ring->board_end ? UINT64_MAX : read > ring->board_start ? read : ring->board_start;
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
    if (!(frame->flags & FRAME_ON_BOARD))
        return RING_READY;
    uint64_t position = slot->board_position, bytes = frame->length + frame->described;
    if (!ring->board || position % ring->data_bytes + bytes > ring->data_bytes)
        return RING_CORRUPT;
    *body = ring->board + position % ring->data_bytes;
    ring->board_end = position + bytes;
    return RING_READY;
}

void ring_release(struct ring *ring, const struct frame *frame)
{
    pass(ring, place_of(ring, frame));
    if (frame->flags & FRAME_ON_BOARD)
        atomic_store_explicit(&ring->header->board_read, ring->board_end, memory_order_release);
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
