#include "segment.h"

#include <errno.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LINE_PAIR = 128, PAGE = 4096, STREAMS_OF_A_PAIR = 2 };

/* Processors fetch cache lines in pairs, so words that change at different times stand that far apart. */
struct control_block {
    alignas(LINE_PAIR) _Atomic uint64_t news[BITSET_WORDS];
    alignas(LINE_PAIR) atomic_uint asleep;
    atomic_uint core; /* counted from 1, since the memory starts as zeros */
    alignas(LINE_PAIR) atomic_uint left;
};

/* A rank's share: its control block, its pool, and the rings that it reads. */

static size_t rings_offset(struct geometry geometry)
{
    return PAGE + geometry.pool_blocks * pool_block_bytes(geometry.frame_bytes);
}

static size_t share_bytes(struct geometry geometry, int count)
{
    return (rings_offset(geometry) + (count - 1) * STREAMS_OF_A_PAIR * geometry.ring_bytes + PAGE - 1) / PAGE * PAGE;
}

size_t segment_bytes(struct geometry geometry, int count)
{
    return count * share_bytes(geometry, count);
}

char *segment_ring(const struct segment *segment, int reader, int writer, int stream)
{
    size_t ring = stream * (segment->count - 1) + writer - (writer > reader);
    return (char *)segment->neighbours[reader].control + rings_offset(segment->geometry) +
           ring * segment->geometry.ring_bytes;
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

struct segment *segment_open(int memory, int doorbell, struct geometry geometry, int count, int place)
{
    struct segment *segment = calloc(1, sizeof *segment + count * sizeof *segment->neighbours);
    if (!segment)
        return NULL;
    size_t bytes = segment_bytes(geometry, count);
    *segment = (struct segment){
        .memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0),
        .geometry = geometry,
        .count = count,
        .place = place,
        .neighbours = (struct neighbour *)(segment + 1),
        .doorbell = doorbell,
        .prober = -1,
    };
    if (segment->memory == MAP_FAILED || (segment->prober = new_socket()) < 0) {
        int reason = errno;
        segment_close(segment);
        errno = reason;
        return NULL;
    }
    madvise(segment->memory, bytes, MADV_DONTFORK);
    madvise(segment->memory, bytes, MADV_DONTDUMP);
    for (int each = 0; each < count; each++) {
        char *share = segment->memory + each * share_bytes(geometry, count);
        segment->neighbours[each] = (struct neighbour){.control = (struct control_block *)share, .pool = share + PAGE};
    }
    pool_attach(&segment->pool, (char *)segment->neighbours[place].pool, geometry.frame_bytes, geometry.pool_blocks);
    return segment;
}

void segment_close(struct segment *segment)
{
    if (segment->memory != MAP_FAILED)
        munmap(segment->memory, segment_bytes(segment->geometry, segment->count));
    if (segment->prober >= 0)
        close(segment->prober);
    free(segment);
}

static struct control_block *own_control_block(const struct segment *segment)
{
    return segment->neighbours[segment->place].control;
}

/* News and sleep. All of these accesses are sequentially consistent, and a fence follows the store of a frame: else a
 * store could pass the load that follows it, and a wake-up be missed. */

static bool ring_doorbell(int from, const struct neighbour *sleeper)
{
    const struct sockaddr *address = (const struct sockaddr *)&sleeper->doorbell;
    return sendto(from, "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL, address, sleeper->doorbell_length) >= 0 || errno != EAGAIN;
}

void segment_wake(struct segment *segment, const struct neighbour *sleeper)
{
    atomic_uint *asleep = &sleeper->control->asleep;
    if (!atomic_load(asleep) || !atomic_exchange(asleep, false) || ring_doorbell(segment->doorbell, sleeper))
        return;
    /* Datagrams that stopped neighbours have not taken can use up all that our own socket may have in flight. */
    int spare = new_socket();
    if (spare >= 0) {
        ring_doorbell(spare, sleeper);
        close(spare);
    }
}

/* A reader that is busy leaves the bit set, so a writer usually only reads a line that does not change. */
void segment_tell(struct segment *segment, const struct neighbour *reader, int index)
{
    _Atomic uint64_t *word = &reader->control->news[index / 64];
    uint64_t bit = (uint64_t)1 << index % 64;
    if (atomic_load(word) & bit)
        return;
    atomic_fetch_or(word, bit);
    segment_wake(segment, reader);
}

void segment_collect_news(struct segment *segment, struct bitset *channels, int words)
{
    _Atomic uint64_t *news = own_control_block(segment)->news;
    for (int word = 0; word < words; word++)
        if (atomic_load(&news[word]))
            bitset_add_word(channels, word, atomic_exchange(&news[word], 0));
}

void segment_set_asleep(struct segment *segment, bool asleep)
{
    segment->asleep = asleep;
    atomic_store(&own_control_block(segment)->asleep, asleep);
}

void segment_silence_doorbell(struct segment *segment)
{
    recv(segment->doorbell, &(char){0}, 1, MSG_DONTWAIT);
}

/* Leaving */

void segment_leave(struct segment *segment)
{
    atomic_store(&own_control_block(segment)->left, true);
}

bool neighbour_has_left(const struct neighbour *neighbour)
{
    return atomic_load(&neighbour->control->left);
}

bool neighbour_is_gone(const struct segment *segment, const struct neighbour *neighbour)
{
    const struct sockaddr *address = (const struct sockaddr *)&neighbour->doorbell;
    return neighbour_has_left(neighbour) ||
           (connect(segment->prober, address, neighbour->doorbell_length) && errno == ECONNREFUSED);
}

/* Cores */

void segment_set_core(struct segment *segment, int core)
{
    atomic_store_explicit(&own_control_block(segment)->core, core + 1, memory_order_relaxed);
}

int neighbour_core(const struct neighbour *neighbour)
{
    return (int)(atomic_load_explicit(&neighbour->control->core, memory_order_relaxed) - 1);
}
