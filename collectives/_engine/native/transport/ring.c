#include "ring.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "../kernels/copy.h"

enum { LINE = 64, LINE_PAIR = 128, INLINE_BYTES = 80, MOST_SLOTS = 512 };

struct slot {
    alignas(LINE_PAIR) _Atomic uint64_t stamp;
    struct frame frame;
    union {
        char body[INLINE_BYTES];
        struct {
            struct offer offer;     /* if the body is not here */
            uint64_t pool_position; /* if it is in the pool */
        };
    };
};

/* Processors fetch cache lines in pairs, so words with different writers stand that far apart. */
struct ring_header {
    alignas(LINE_PAIR) _Atomic uint64_t slots_read;
    _Atomic uint64_t bytes_read;
    alignas(LINE_PAIR) _Atomic uint64_t copied;
    atomic_uint wants_room;
};

static uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

void ring_attach(struct ring *ring, char *memory, size_t ring_bytes, size_t frame_bytes)
{
    uint64_t slot_count = MOST_SLOTS;
    while (2 * slot_count * sizeof(struct slot) > ring_bytes)
        slot_count /= 2;
    size_t data_offset = sizeof(struct ring_header) + slot_count * sizeof(struct slot);
    *ring = (struct ring){
        .header = (struct ring_header *)memory,
        .slots = (struct slot *)(memory + sizeof(struct ring_header)),
        .data = memory + data_offset,
        .slot_count = slot_count,
        .data_bytes = ring_bytes - data_offset,
        .frame_bytes = frame_bytes,
    };
}

size_t ring_largest_body(const struct ring *ring)
{
    return ring->data_bytes / FRAMES_AHEAD / LINE * LINE;
}

/* Where a frame's body lies in the data area, and how many bytes that uses up. A body is never cut by the area's end.
 */
struct place {
    uint64_t start, bytes, used;
};

static bool is_inline(const struct frame *frame)
{
    return (uint64_t)frame->length + frame->type_header_bytes <= INLINE_BYTES && !(frame->flags & FRAME_POOLED);
}

static struct place place_of(const struct ring *ring, const struct frame *frame)
{
    bool needs_none = is_inline(frame) || frame->flags & (FRAME_COPIED | FRAME_POOLED);
    uint64_t bytes = needs_none ? 0 : round_up((uint64_t)frame->length + frame->type_header_bytes, LINE);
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

bool ring_has_room(struct ring *ring, const struct frame *frame)
{
    struct place place = place_of(ring, frame);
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
    atomic_store_explicit(&slot->stamp, ring->slots_passed, memory_order_release);
}

void ring_write(struct ring *ring, const struct frame *frame, const char *type_header, const char *data,
                struct offer offer)
{
    struct place place = place_of(ring, frame);
    struct slot *slot = slot_ahead(ring, 0);
    if (!is_inline(frame))
        slot->offer = offer;
    if (!(frame->flags & FRAME_COPIED)) {
        char *body = place.bytes ? ring->data + place.start : slot->body;
        copy_bytes(body, data, frame->length);
        copy_bytes(body + frame->length, type_header, frame->type_header_bytes);
    }
    publish(ring, slot, frame, place);
}

void ring_refer(struct ring *ring, const struct frame *frame, uint64_t position, struct offer offer)
{
    struct slot *slot = slot_ahead(ring, 0);
    slot->offer = offer;
    slot->pool_position = position;
    publish(ring, slot, frame, place_of(ring, frame));
}

uint64_t ring_slots_read(const struct ring *ring)
{
    return atomic_load(&ring->header->slots_read);
}

enum ring_state ring_peek(struct ring *ring, struct frame *frame, const char **body)
{
    struct slot *slot = slot_ahead(ring, 0);
    if (atomic_load(&slot->stamp) != ring->slots_passed + 1)
        return RING_EMPTY;
    *frame = slot->frame; /* only our own copy is checked and used */
    struct place place = place_of(ring, frame);
    if (!frame_is_sound(frame, ring->frame_bytes) || place.bytes > ring->data_bytes)
        return RING_CORRUPT;
    if (is_inline(frame) || place.bytes) {
        *body = place.bytes ? ring->data + place.start : slot->body;
        return RING_READY;
    }
    /* Even a frame that was copied directly gets a body that can be read, though it means nothing. */
    uint64_t position = frame->flags & FRAME_POOLED ? slot->pool_position : 0;
    if (position > ring->pool_bytes - frame->length - frame->type_header_bytes)
        return RING_CORRUPT;
    *body = ring->pool + position;
    return RING_READY;
}

void ring_release(struct ring *ring, const struct frame *frame)
{
    pass(ring, place_of(ring, frame));
    atomic_store_explicit(&ring->header->bytes_read, ring->bytes_passed, memory_order_release);
    atomic_store_explicit(&ring->header->slots_read, ring->slots_passed, memory_order_release);
}

struct offer ring_offer(const struct ring *ring, unsigned ahead)
{
    struct slot *slot = slot_ahead(ring, ahead);
    bool is_here = atomic_load(&slot->stamp) == ring->slots_passed + ahead + 1;
    return is_here && !is_inline(&slot->frame) ? slot->offer : (struct offer){0};
}

void ring_set_copied(struct ring *ring, uint64_t position)
{
    atomic_store_explicit(&ring->header->copied, position, memory_order_release);
}

uint64_t ring_copied(const struct ring *ring)
{
    return atomic_load_explicit(&ring->header->copied, memory_order_acquire);
}

bool ring_ask_for_room(struct ring *ring, enum need need)
{
    atomic_uint *wants_room = &ring->header->wants_room;
    return atomic_load(wants_room) != need && atomic_exchange(wants_room, need) != need;
}

bool ring_writer_is_cramped(const struct ring *ring)
{
    return atomic_load(&ring->header->wants_room) == CRAMPED;
}

bool ring_take_request(struct ring *ring)
{
    return atomic_load(&ring->header->wants_room) && atomic_exchange(&ring->header->wants_room, false);
}
