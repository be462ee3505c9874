/* Data that goes to several neighbours is written once, on the sender's board, which they all map. The frames in the
 * rings then only say where it is. The board is circular, and if a slow reader keeps it full, the rings carry the data
 * as usual. So nobody ever waits for the board. */
#include "engine.h"

#include <string.h>
#include <sys/mman.h>

#include "../kernels/copy.h"

enum { LINE = 64, SMALLEST_POSTING = 256 };

bool board_open(struct engine *engine, int rank, int memory)
{
    bool ours = rank == engine->rank;
    size_t bytes = area_bytes(engine->frame_bytes);
    char *data = mmap(NULL, bytes, ours ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, memory, 0);
    if (data == MAP_FAILED)
        return false;
    madvise(data, bytes, MADV_DONTFORK);
    engine->peers[rank].board = data;
    channel_to(engine, rank, COLLECTIVES)->inbound.board = data;
    return true;
}

void board_close(struct engine *engine, int rank)
{
    if (engine->peers[rank].board)
        munmap(engine->peers[rank].board, area_bytes(engine->frame_bytes));
    channel_to(engine, rank, COLLECTIVES)->inbound.board = engine->peers[rank].board = NULL;
}

/* A peer that we have given up may still be reading, so it keeps its part of the board too. */
static uint64_t earliest_needed(struct engine *engine, uint64_t position)
{
    for (int peer = 0; peer < engine->size; peer++)
        if (channel_to(engine, peer, COLLECTIVES)->shared)
            position = smaller(position, ring_board_needed(&channel_to(engine, peer, COLLECTIVES)->outbound));
    return position;
}

static bool write_on_board(struct engine *engine, const struct frame *frame, const char *description, const char *data)
{
    struct board *board = &engine->board;
    uint64_t size = area_bytes(engine->frame_bytes), bytes = frame->length + frame->described;
    uint64_t left = size - board->end % size, start = board->end + (bytes <= left ? 0 : left);
    if (start + bytes - board->freed > size)
        board->freed = earliest_needed(engine, start);
    if (start + bytes - board->freed > size)
        return false;
    char *body = engine->peers[engine->rank].board + start % size;
    copy_across(&board->distance, body, data, frame->length);
    copy_bytes(body + frame->length, description, frame->described);
    board->latest = start;
    board->end = start + (bytes + LINE - 1) / LINE * LINE;
    return true;
}

bool board_holds(struct engine *engine, const struct op *op, const struct frame *frame, const char *description,
                 const char *data)
{
    struct posting posting = {frame->group, frame->number, op->collective.tick,
                              op->collective.plan->instructions[op->collective.next].multicast};
    if (!posting.in_plan || frame->length < SMALLEST_POSTING)
        return false;
    if (memcmp(&posting, &engine->board.posting, sizeof posting))
        engine->board.posting = write_on_board(engine, frame, description, data) ? posting : (struct posting){0};
    return engine->board.posting.in_plan;
}
