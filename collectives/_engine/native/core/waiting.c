/* A caller that waits drives the engine itself. While nothing moves it spins, then yields its core, then looks at the
 * channels that it was not waiting on, and at last sleeps in epoll. */
#include "engine.h"

#include <sys/eventfd.h>

#include "../clock.h"

#define SPIN_TIME (20 * MICROSECOND)
#define SWEEP_INTERVAL (200 * MICROSECOND)
#define TIME_AWAKE (2 * MILLISECOND)
#define QUICKEST_SWITCH (2 * MICROSECOND) /* to another process and back */
#define COSTLY_YIELD (1 * MILLISECOND)
#define LONGEST_SPELL (100 * MILLISECOND)
#define SPIN_TIME_ON_SHARED_CORE (8 * MICROSECOND)
#define LONGEST_TURN (400 * MICROSECOND)
enum { QUICK_SPINS = 64, COST_OF_LOST_BET = 64, MOST_CREDIT = 2 * COST_OF_LOST_BET };

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* A yield is the cheapest way to let another rank run. But a process that computes keeps the core for its whole time
 * slice, and only a sleeper gets it back early. So after costly yields we sleep instead, for ever longer spells. */
static void yield_warily(struct engine *engine, int64_t start)
{
    struct scheduling *learned = &engine->scheduling;
    engine_yield(engine);
    int64_t end = learned->yielded_at = now();
    if (end - start < COSTLY_YIELD) {
        if (engine->cores == OVERSUBSCRIBED)
            spread_over_cores(engine, end, end - start >= QUICKEST_SWITCH);
        return;
    }
    /* While large frames move, the process that kept the core is most likely a rank that copies them. */
    bool again =
        engine->bulk_moves == learned->bulk_moves_at_yield && start - learned->no_yield_until < 10 * COSTLY_YIELD;
    learned->bulk_moves_at_yield = engine->bulk_moves;
    learned->no_yield_spell = again ? smaller(4 * learned->no_yield_spell + COSTLY_YIELD, LONGEST_SPELL) : 0;
    learned->no_yield_until = end + learned->no_yield_spell;
    /* Other processes want the cores too, and only the kernel knows where they are. */
    if (again)
        learned->next_move = learned->no_yield_until + 10 * learned->no_yield_spell;
}

/* Where ranks share cores, a waiter yields at once. But two ranks that trade messages need no switch at all while both
 * are running, so a receive from one rank spins first if that has nearly always paid. Says until when, or 0. */
static int64_t bet_on_spinning(struct engine *engine, const struct op *op, int64_t time)
{
    struct scheduling *learned = &engine->scheduling;
    if (engine->cores != OVERSUBSCRIBED || op->kind != OP_RECV || op->transfer.peer == WILDCARD ||
        time - learned->yielded_at > LONGEST_TURN)
        return 0;
    learned->spin_credit += learned->spin_credit < MOST_CREDIT;
    return learned->spin_credit > 0 ? time + SPIN_TIME_ON_SHARED_CORE : 0;
}

static int64_t time_awake(const struct engine *engine, bool may_yield)
{
    return may_yield ? TIME_AWAKE : engine->cores == ENOUGH_CORES || engine->cores == THROTTLED ? SPIN_TIME : 0;
}

static bool any_done(struct op *const *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i]->done)
            return true;
    return false;
}

static void end_bursts(struct engine *engine)
{
    engine->waits++;
    FOR_EACH_IN (index, &engine->bursting) {
        channel_end_burst(channel_at(engine, index));
        bitset_remove(&engine->bursting, index);
    }
}

static void drive(struct engine *engine, struct op *const *ops, size_t count, int64_t limit, bool fresh)
{
    int64_t time = now(), deadline = time + limit;
    int64_t idle_since = fresh ? time : time - TIME_AWAKE, next_sweep = time + SWEEP_INTERVAL;
    int64_t bet_until = count ? bet_on_spinning(engine, ops[0], time) : 0;
    for (uint64_t moves = engine->moves; !engine->stopped; moves = engine->moves) {
        engine_advance(engine);
        if (any_done(ops, count))
            return;
        end_bursts(engine);
        time = now();
        if (time >= deadline) {
            engine_poll_all(engine, true);
            return;
        }
        bool may_yield = time >= engine->scheduling.no_yield_until;
        if (moves != engine->moves) {
            idle_since = time;
        } else if (time - idle_since >= time_awake(engine, may_yield)) {
            if (!engine_sleep(engine, deadline) || any_done(ops, count))
                return;
        } else if (time >= next_sweep) {
            engine_poll_all(engine, false);
            next_sweep = moves != engine->moves ? time : time + SWEEP_INTERVAL;
        } else if (may_yield &&
                   (engine->cores == OVERSUBSCRIBED ? time >= bet_until : time - idle_since >= SPIN_TIME)) {
            engine->scheduling.spin_credit -= bet_until ? COST_OF_LOST_BET : 0;
            bet_until = 0;
            yield_warily(engine, time);
        } else {
            relax();
        }
        if (engine->contenders)
            engine_yield(engine);
    }
}

void engine_spin(struct engine *engine, const struct op *op)
{
    if (engine->cores != ENOUGH_CORES || engine->has_sockets)
        return;
    uint64_t bulk_moves = engine->bulk_moves;
    for (int spins = 0; spins < QUICK_SPINS && !op->done && bulk_moves == engine->bulk_moves; spins++) {
        relax();
        engine_advance(engine);
    }
}

bool engine_wait(struct engine *engine, struct op *const *ops, size_t count, double seconds, bool fresh)
{
    if (any_done(ops, count))
        return true;
    if (LIST_EMPTY(&engine->waiters) && engine->polling)
        eventfd_write(engine->kick, 1); /* the background thread steps back */
    struct waiter waiter = {.ops = ops, .count = count, .polls = seconds <= 0};
    LIST_INSERT_HEAD(&engine->waiters, &waiter, in_list);
    drive(engine, ops, count, (int64_t)(seconds * SECOND), fresh);
    LIST_REMOVE(&waiter, in_list);
    engine->visits++;
    if (engine->orphans || (engine->thread_parked && has_work(engine)))
        engine_keep_going(engine);
    return any_done(ops, count);
}

static bool is_drained(struct engine *engine)
{
    for (int i = 0; i < engine->size * STREAMS; i++)
        if (!channel_is_drained(channel_at(engine, i)))
            return false;
    return true;
}

/* Tells the peers that no more will come. The peer that has yet to take our data may itself be waiting, through
 * others, for something that we will never send. */
static void send_farewells(struct engine *engine)
{
    for (int i = 0; i < engine->size * STREAMS; i++) {
        struct channel *channel = channel_at(engine, i);
        if (i / STREAMS == engine->rank || channel->unwritable || !channel_is_drained(channel))
            continue;
        channel_end_burst(channel);
        if (channel_send(channel, &(struct frame){.kind = FRAME_FAREWELL}, NULL, NULL, NULL, &(struct multicast){0}))
            channel_stop_writing(channel);
    }
}

bool engine_drain(struct engine *engine, double seconds)
{
    int64_t deadline = now() + (int64_t)(seconds * SECOND);
    /* Callers have finished their own operations, so a send that is left was cut short by an interruption. */
    for (int peer = 0; peer < engine->size; peer++)
        if (!TAILQ_EMPTY(&engine->peers[peer].sends) && TAILQ_FIRST(&engine->peers[peer].sends)->orphan)
            return engine_wait(engine, NULL, 0, seconds, false);
    engine_leave(engine);
    /* No event tells of an acknowledgement, so ask again and again, ever more rarely. */
    for (int64_t pause = MILLISECOND; !is_drained(engine); pause *= 2) {
        if (now() >= deadline) {
            send_farewells(engine);
            return false;
        }
        drive(engine, NULL, 0, pause, false);
    }
    return true;
}
