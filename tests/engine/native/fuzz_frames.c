/* A libFuzzer target: rank 0 of 2, in the middle of its calls, is fed whatever its peer might write.
 *
 * The input is a script. Each step is a byte that says what to do, then its operands: write a frame whose header
 * fields are drawn from small ranges (so that many get past the checks), write raw bytes, or make a call.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "kernels/copy.h"
#include "core/engine.h"

enum { FRAME_BYTES = 4096, MOST_CALLS = 16, ARRAY_BYTES = 300, CHUNK = 16, GROUP = 1, CHECK = 1 };
static const struct geometry GEOMETRY = {FRAME_BYTES, .ring_bytes = 4096, .pool_blocks = 2};

struct script {
    const uint8_t *bytes;
    size_t left;
};

struct call {
    struct op op;
    struct buffer buffers[2];
};

struct job {
    struct engine *engine;
    struct group *group;
    struct channel peer[STREAMS];
    struct segment *its_segment; /* the peer's view, or NULL */
    int sockets[STREAMS][2];
    struct call calls[MOST_CALLS];
    char *arrays[2 * MOST_CALLS];
    size_t call_count, array_count;
};

static unsigned draw(struct script *script)
{
    return script->left ? (script->left--, *script->bytes++) : 0;
}

/* Mostly small, and now and then enormous. */
static uint64_t draw_size(struct script *script)
{
    unsigned first = draw(script);
    return first < 240 ? first : first < 248 ? ARRAY_BYTES : (uint64_t)first << draw(script) % 64;
}

static void start_job(struct job *job, bool shared)
{
    *job = (struct job){.engine = engine_new(0, 2, ENOUGH_CORES)};
    for (int stream = 0; stream < STREAMS; stream++)
        assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, job->sockets[stream]));
    if (shared) {
        int memory = memfd_create("segment", 0);
        assert(!ftruncate(memory, segment_bytes(GEOMETRY, 2)));
        assert(engine_share(job->engine, segment_open(memory, job->sockets[0][0], GEOMETRY, 2, 0), (int[]){0, 1}));
        assert((job->its_segment = segment_open(memory, job->sockets[0][1], GEOMETRY, 2, 1)) && !close(memory));
    }
    for (int stream = 0; stream < STREAMS; stream++) {
        if (shared) {
            assert(channel_open_rings(&job->peer[stream], job->its_segment, 0, stream, index_of(1, stream)));
        } else {
            assert(engine_connect(job->engine, 1, stream, job->sockets[stream][0], FRAME_BYTES));
            channel_open_socket(&job->peer[stream], job->sockets[stream][1], FRAME_BYTES);
        }
    }
    job->group = group_get(job->engine, GROUP);
    int *ranks = calloc(2, sizeof *ranks);
    ranks[1] = 1;
    group_open(job->engine, job->group, ranks, 2);
}

static void end_job(struct job *job)
{
    engine_free(job->engine);
    for (size_t i = 0; i < job->call_count; i++) {
        assert(job->calls[i].op.done);
        for (int buffer = 0; buffer < 2; buffer++)
            buffer_free(&job->calls[i].buffers[buffer]);
    }
    for (size_t i = 0; i < job->array_count; i++)
        free(job->arrays[i]);
    for (int stream = 0; stream < STREAMS; stream++) {
        channel_close(&job->peer[stream]);
        close(job->sockets[stream][0]);
        close(job->sockets[stream][1]);
    }
    if (job->its_segment)
        segment_close(job->its_segment);
}

static void write_frame(struct job *job, struct script *script, enum stream stream)
{
    static const char filler[FRAME_BYTES + LONGEST_TYPE_HEADER];
    struct frame frame = {.kind = draw(script) % 6};
    frame.flags = draw(script) % 16;
    frame.group = draw(script) % 3;
    frame.number = draw(script) % 4;
    frame.check = draw(script) % 3;
    frame.total = draw_size(script);
    frame.length = draw_size(script) % (FRAME_BYTES + 2);
    frame.type_header_bytes = draw_size(script) % (LONGEST_TYPE_HEADER + 2);
    struct channel *peer = &job->peer[stream];
    unsigned way = peer->shared ? draw(script) % 4 : 0;
    if (way == 1 && ring_has_room(&peer->outbound, &frame)) /* past the writer's own rules */
        ring_refer(&peer->outbound, &frame, draw_size(script) * 150, (struct offer){0});
    else if (way == 2) /* in pieces */
        channel_add_to_backlog(peer, &frame, filler, filler, 0, NULL);
    else
        channel_send(peer, &frame, filler, filler, NULL, &(struct multicast){.in_plan = way == 3});
    channel_flush(peer);
    if (peer->shared)
        segment_tell(peer->shared, peer->neighbour, peer->index_there);
}

static void write_junk(struct job *job, struct script *script, enum stream stream)
{
    struct channel *peer = &job->peer[stream];
    size_t place = draw(script) % 3, offset = 8 * draw(script), count = draw(script);
    count = smaller(count, script->left);
    if (peer->shared) /* over a ring's counters and first slots, or over the news at the station of rank 0 */
        memcpy((place < 2 ? segment_ring(peer->shared, place, !place, stream) : peer->shared->memory) + offset,
               script->bytes, count);
    else
        send(peer->socket, script->bytes, count, MSG_DONTWAIT | MSG_NOSIGNAL);
    script->bytes += count;
    script->left -= count;
}

static struct buffer new_array(struct job *job)
{
    return (struct buffer){.data = job->arrays[job->array_count++] = calloc(1, ARRAY_BYTES), .size = ARRAY_BYTES};
}

static const struct plan *plan_for(unsigned choice)
{
    static bool hears[] = {false, true};
    static struct operand whole[] = {{1, {OUTPUT, 0, 1, WHOLE}}};
    static struct operand outgoing[] = {{1, {INPUT, 0, 1, 1}}};
    static struct operand folded[] = {{LOCAL, {OUTPUT, 0, 1, 1}}, {LOCAL, {INPUT, 0, 1, 1}}, {1, {INPUT, 0, 1, 1}}};
    static struct instruction broadcast[] = {
        {RECV, .ends_phase = true, .extent = {OUTPUT, 0, 1, WHOLE}, .operand_count = 1, .operands = whole}};
    static struct instruction all_reduce[] = {
        {SEND, .extent = {INPUT, 0, 1, 1}, .operand_count = 1, .operands = outgoing},
        {FOLD, 1, 2, .ends_phase = true, .extent = {OUTPUT, 0, 1, 1}, .operand_count = 3, .operands = folded}};
    static struct plan plans[] = {
        {CHUNK, .instruction_count = 1, .instructions = broadcast, .hears = hears, .hears_any = true},
        {CHUNK, .instruction_count = 2, .instructions = all_reduce, .hears = hears, .hears_any = true, .folds = true},
    };
    return &plans[choice % 2];
}

static void make_call(struct job *job, struct script *script)
{
    if (job->call_count == MOST_CALLS)
        return;
    struct call *call = &job->calls[job->call_count++];
    struct op *op = &call->op;
    unsigned choice = draw(script);
    *op = (struct op){.kind = choice % 4, .group = job->group, .buffers = call->buffers, .buffer_count = 2};
    bool with_out = choice & 4, any = op->kind >= OP_RECV && choice & 8;
    if (op->kind == OP_COLLECTIVE) {
        op->collective = (struct collective){plan_for(choice / 8), CHECK, .count = 40, .width = 1, .partial_width = 1};
        assert(kernel_find(&op->collective.kernel, "uint8", "sum"));
        call->buffers[INPUT] = new_array(job);
        if (with_out || op->collective.plan->folds)
            call->buffers[OUTPUT] = new_array(job);
    } else {
        op->transfer = (struct transfer){.peer = any ? WILDCARD : 1, .tag = any ? WILDCARD : CHECK};
        if (op->kind == OP_SEND || (op->kind == OP_RECV && with_out))
            call->buffers[0] = new_array(job);
        call->buffers[0].at_most = op->kind == OP_RECV && choice & 16;
    }
    engine_post(job->engine, op);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct job job;
    struct script script = {bytes, size};
    largest_allocation = 1 << 20; /* libFuzzer is told to report anything much larger */
    start_job(&job, draw(&script) % 2);
    while (script.left) {
        unsigned step = draw(&script);
        enum stream stream = step / 8 % STREAMS;
        if (step % 8 < 3)
            write_frame(&job, &script, stream);
        else if (step % 8 == 3)
            write_junk(&job, &script, stream);
        else if (step % 8 == 4)
            make_call(&job, &script);
        else if (step % 8 == 5 && job.call_count)
            engine_cancel(job.engine, &job.calls[draw(&script) % job.call_count].op);
        else if (step == 6)
            engine_lose(job.engine, 1);
        else
            engine_poll_all(job.engine, true);
    }
    engine_poll_all(job.engine, true);
    end_job(&job);
    return 0;
}
