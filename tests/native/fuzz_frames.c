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

struct script {
    const uint8_t *bytes;
    size_t left;
};

struct call {
    struct op op;
    struct buffer buffers[3];
};

struct job {
    struct engine *engine;
    struct group *group;
    struct channel peer[STREAMS];
    int descriptors[2 * STREAMS][2];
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
    *job = (struct job){0};
    for (int stream = 0; stream < STREAMS; stream++) {
        int sockets[2], memory = shared ? memfd_create("rings", 0) : -1;
        assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
        assert(!shared || !ftruncate(memory, 2 * ring_bytes(FRAME_BYTES)));
        job->descriptors[STREAMS + stream][0] = sockets[0];
        job->descriptors[STREAMS + stream][1] = memory;
        assert(channel_open(&job->peer[stream], sockets[1], memory, false, FRAME_BYTES));
    }
    job->engine = engine_new(0, 2, job->descriptors[0], FRAME_BYTES, false);
    for (int rank = 0; shared && rank < 2; rank++) {
        int board = memfd_create("board", 0);
        assert(!ftruncate(board, area_bytes(FRAME_BYTES)) && board_open(job->engine, rank, board) && !close(board));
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
        for (int buffer = 0; buffer < 3; buffer++)
            buffer_free(&job->calls[i].buffers[buffer]);
    }
    for (size_t i = 0; i < job->array_count; i++)
        free(job->arrays[i]);
    for (int stream = 0; stream < STREAMS; stream++) {
        channel_close(&job->peer[stream]);
        close(job->peer[stream].socket);
        close(job->descriptors[STREAMS + stream][0]);
        close(job->descriptors[STREAMS + stream][1]);
    }
}

static void write_frame(struct job *job, struct script *script, enum stream stream)
{
    static const char filler[FRAME_BYTES + LONGEST_DESCRIPTION];
    struct frame frame = {.kind = draw(script) % 6};
    frame.flags = draw(script) % 4;
    frame.group = draw(script) % 3;
    frame.number = draw(script) % 4;
    frame.check = draw(script) % 3;
    frame.total = draw_size(script);
    frame.length = draw_size(script) % (FRAME_BYTES + 2);
    frame.described = draw_size(script) % (LONGEST_DESCRIPTION + 2);
    if (job->peer[stream].shared && draw(script) % 4 == 0)
        channel_refer(&job->peer[stream], &frame, draw_size(script) * 150);
    else
        channel_send(&job->peer[stream], &frame, filler, filler, NULL);
}

static void write_junk(struct job *job, struct script *script, enum stream stream)
{
    struct channel *peer = &job->peer[stream];
    size_t ring = draw(script) % 2, offset = 8 * draw(script), count = draw(script);
    count = smaller(count, script->left);
    if (peer->shared) /* over the counters and the first slots */
        memcpy(peer->shared + ring * ring_bytes(FRAME_BYTES) + offset, script->bytes, count);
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
    static struct operand whole[] = {{1, 2, 0, CHUNK, 1}};
    static struct operand outgoing[] = {{1, 1, 0, CHUNK, 1}};
    static struct operand folded[] = {{LOCAL, 2, 0, CHUNK, 1}, {LOCAL, 1, 0, CHUNK, 1}, {1, 0, 0, 0, 1}};
    static struct instruction broadcast[] = {{RECV, 1, WHOLE, .operand_count = 1, .operands = whole}};
    static struct instruction all_reduce[] = {{SEND, 0, 40, .operand_count = 1, .operands = outgoing},
                                              {FOLD, 1, 40, .contributors = 2, .operand_count = 3, .operands = folded}};
    static struct plan plans[] = {
        {CHECK, CHUNK, .instruction_count = 1, .instructions = broadcast, .hears = hears, .hears_any = true},
        {CHECK, CHUNK, .instruction_count = 2, .instructions = all_reduce, .hears = hears, .hears_any = true},
    };
    assert(kernel_find(&plans[1].kernel, "uint8", "sum"));
    return &plans[choice % 2];
}

static void make_call(struct job *job, struct script *script)
{
    if (job->call_count == MOST_CALLS)
        return;
    struct call *call = &job->calls[job->call_count++];
    struct op *op = &call->op;
    unsigned choice = draw(script);
    *op = (struct op){.kind = choice % 4, .group = job->group, .buffers = call->buffers, .peer = 1, .tag = CHECK};
    bool with_out = choice & 4;
    if (op->kind == OP_COLLECTIVE) {
        op->plan = plan_for(choice / 8);
        call->buffers[1] = new_array(job);
        if (with_out || op->plan->kernel.combine)
            call->buffers[2] = new_array(job);
    } else if (op->kind == OP_SEND || (op->kind == OP_RECV && with_out)) {
        call->buffers[0] = new_array(job);
    }
    if (op->kind >= OP_RECV && choice & 8)
        op->peer = op->tag = WILDCARD;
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
            engine_abandon(job.engine, &job.calls[draw(&script) % job.call_count].op);
        else if (step == 6)
            engine_lose(job.engine, 1);
        else
            engine_look_around(job.engine, true);
    }
    engine_look_around(job.engine, true);
    end_job(&job);
    return 0;
}
