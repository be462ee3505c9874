/* A caller that waits drives the engine itself. While nothing moves it spins, then yields its core, then looks at the
 * channels that it was not waiting on, and at last sleeps in poll(). */
#include "engine.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "clock.h"

#define SPIN_TIME (20 * MICROSECOND)
#define SWEEP_INTERVAL (200 * MICROSECOND)
#define TIME_AWAKE (2 * MILLISECOND)
#define LOOK_INTERVAL (20 * MILLISECOND)
#define COSTLY_YIELD (1 * MILLISECOND)
#define LONGEST_SPELL (100 * MILLISECOND)
#define NAP (500 * MICROSECOND)
enum { NAPS_BEFORE_PARKING = 20 };

static void wait_until(struct engine *engine, pthread_cond_t *condition, int64_t deadline)
{
    pthread_cond_timedwait(condition, &engine->lock, &(struct timespec){deadline / SECOND, deadline % SECOND});
}

/* The lock */

bool engine_try_lock(struct engine *engine)
{
    return !pthread_mutex_trylock(&engine->lock);
}

void engine_lock(struct engine *engine)
{
    if (engine_try_lock(engine))
        return;
    engine->contenders++;
    pthread_mutex_lock(&engine->lock);
    engine->contenders--;
}

/* The thread in poll() chose its events, and found its operations unfinished, before our changes. */
static void kick_poller(struct engine *engine)
{
    if (engine->polling && engine->polled_at != engine->moves) {
        engine->polled_at = engine->moves;
        eventfd_write(engine->kick, 1);
    }
}

void engine_unlock(struct engine *engine)
{
    kick_poller(engine);
    pthread_mutex_unlock(&engine->lock);
}

static void yield_core_and_lock(struct engine *engine)
{
    engine_unlock(engine);
    sched_yield();
    engine_lock(engine);
}

/* Moving */

static struct channel *channel_at(struct engine *engine, int index)
{
    return channel_to(engine, index / STREAMS, index % STREAMS);
}

static void flush_backlogs(struct engine *engine)
{
    engine->backlogs = false;
    for (int i = 0; i < engine->size * STREAMS; i++) {
        if (!channel_at(engine, i)->backlog)
            continue;
        if (channel_flush(channel_at(engine, i)))
            engine->moves++;
        else
            engine->backlogs = true;
    }
}

static void advance(struct engine *engine)
{
    if (engine->backlogs)
        flush_backlogs(engine);
    if (engine->transfers)
        messages_advance(engine);
    collectives_advance(engine);
}

static bool may_have_frames(const struct channel *channel)
{
    return channel->shared || channel->readable || channel->has_head || channel->start < channel->end;
}

static void sweep(struct engine *engine, bool dig)
{
    for (int peer = 0; peer < engine->size; peer++) {
        if (may_have_frames(channel_to(engine, peer, MESSAGES)))
            messages_sweep(engine, peer);
        if (may_have_frames(channel_to(engine, peer, COLLECTIVES)))
            collectives_sweep(engine, peer, dig);
    }
}

/* Finds which sockets have news, and sleeps for up to `timeout` if none has. False if a signal came. */
static bool poll_channels(struct engine *engine, int64_t timeout)
{
    int count = engine->size * STREAMS;
    struct pollfd *polled = engine->polled;
    for (int i = 0; i < count; i++) {
        short events = channel_events(channel_at(engine, i));
        polled[i] = (struct pollfd){.fd = events ? channel_at(engine, i)->socket : -1, .events = events};
    }
    polled[count] = (struct pollfd){.fd = engine->kick, .events = POLLIN};

    if (timeout) {
        engine->polling = true;
        engine->polled_at = engine->moves;
        pthread_mutex_unlock(&engine->lock);
    }
    int ready = ppoll(polled, count + 1, &(struct timespec){timeout / SECOND, timeout % SECOND}, NULL);
    if (timeout) {
        engine_lock(engine);
        engine->polling = false;
        pthread_cond_broadcast(&engine->turn);
    }

    for (int i = 0; ready > 0 && i < count && !engine->stopped; i++)
        if (polled[i].revents)
            channel_notice(channel_at(engine, i), polled[i].revents);
    if (ready > 0 && polled[count].revents)
        eventfd_read(engine->kick, &(eventfd_t){0});
    return ready >= 0;
}

static void look_around(struct engine *engine, bool dig)
{
    if (!engine->polling)
        poll_channels(engine, 0);
    else /* the doorbells are for the sleeper to answer */
        for (int i = 0; i < engine->size * STREAMS; i++)
            channel_at(engine, i)->readable = true;
    sweep(engine, dig);
    advance(engine);
}

void engine_look_everywhere(struct engine *engine)
{
    look_around(engine, true);
}

void engine_advance(struct engine *engine)
{
    engine->visits++;
    advance(engine);
    /* A rank that only sends, or is never kept waiting, must still learn that a peer has died or given up. */
    int64_t roughly_now = time_on(CLOCK_MONOTONIC_COARSE);
    if (roughly_now >= engine->next_look) {
        engine->next_look = roughly_now + LOOK_INTERVAL;
        look_around(engine, engine->unfinished > 1);
    }
}

/* Waiting */

static void set_asleep(struct engine *engine, bool asleep)
{
    for (int i = 0; i < engine->size * STREAMS; i++)
        channel_set_asleep(channel_at(engine, i), asleep);
}

/* Sleeps unless something can move. False if a signal came. */
static bool doze(struct engine *engine, int64_t deadline)
{
    uint64_t moves = engine->moves;
    if (engine->polling) {
        sweep(engine, true);
        kick_poller(engine);
        if (moves == engine->moves)
            wait_until(engine, &engine->turn, deadline);
        return true;
    }
    /* Peers ring only for what they write after they see our flags, so look once more after setting them. */
    sweep(engine, true);
    set_asleep(engine, true);
    sweep(engine, true);
    advance(engine);
    int64_t timeout = deadline - now();
    bool undisturbed = moves != engine->moves || timeout <= 0 || poll_channels(engine, timeout);
    set_asleep(engine, false);
    return undisturbed;
}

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
    yield_core_and_lock(engine);
    int64_t end = now();
    if (end - start < COSTLY_YIELD)
        return;
    /* While large frames move, the process that kept the core is most likely a rank that copies them. */
    bool again = !engine->moved_bulk && start - engine->no_yield_until < 10 * COSTLY_YIELD;
    engine->moved_bulk = false;
    engine->no_yield_spell = again ? smaller(4 * engine->no_yield_spell + COSTLY_YIELD, LONGEST_SPELL) : 0;
    engine->no_yield_until = end + engine->no_yield_spell;
}

static bool any_done(struct op *const *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i]->done)
            return true;
    return false;
}

static bool has_work(const struct engine *engine)
{
    return engine->unfinished || engine->backlogs;
}

static void drive(struct engine *engine, struct op *const *ops, size_t count, int64_t limit, bool fresh)
{
    int64_t time = now(), deadline = time + limit;
    int64_t idle_since = fresh ? time : time - TIME_AWAKE, next_sweep = time + SWEEP_INTERVAL;
    for (uint64_t moves = engine->moves; !engine->stopped; moves = engine->moves) {
        advance(engine);
        if (any_done(ops, count))
            return;
        time = now();
        if (time >= deadline) {
            look_around(engine, true);
            return;
        }
        bool may_yield = time >= engine->no_yield_until;
        if (moves != engine->moves) {
            idle_since = time;
        } else if (time - idle_since >= (may_yield ? TIME_AWAKE : SPIN_TIME)) {
            if (!doze(engine, deadline) || any_done(ops, count))
                return;
        } else if (time >= next_sweep) {
            look_around(engine, false);
            next_sweep = moves != engine->moves ? time : time + SWEEP_INTERVAL;
        } else if (may_yield && (engine->crowded || time - idle_since >= SPIN_TIME)) {
            yield_warily(engine, time);
        } else {
            relax();
        }
        if (engine->contenders)
            yield_core_and_lock(engine);
    }
}

bool engine_wait(struct engine *engine, struct op *const *ops, size_t count, double seconds, bool fresh)
{
    if (any_done(ops, count))
        return true;
    if (!engine->drivers++ && engine->polling)
        eventfd_write(engine->kick, 1); /* the background thread steps back */
    drive(engine, ops, count, (int64_t)(seconds * SECOND), fresh);
    engine->drivers--;
    engine->visits++;
    if (engine->thread_parked && has_work(engine))
        pthread_cond_signal(&engine->work);
    return any_done(ops, count);
}

/* The background thread. It takes over only when no caller has come by for the length of a nap: a program that starts
 * requests and waits for them at once pays nothing for it. */

static void drive_unattended(struct engine *engine)
{
    for (uint64_t visits = engine->visits; has_work(engine) && !engine->stopped;) {
        if (engine->drivers || engine->visits != visits)
            return;
        uint64_t moves = engine->moves;
        advance(engine);
        if (moves == engine->moves)
            doze(engine, now() + SECOND);
        else if (engine->contenders)
            yield_core_and_lock(engine);
    }
}

static void *run_in_background(void *argument)
{
    struct engine *engine = argument;
    engine_lock(engine);
    for (int useless_naps = 0; !engine->stopped;) {
        uint64_t visits = engine->visits;
        kick_poller(engine);
        wait_until(engine, &engine->work, now() + NAP);
        bool needed = has_work(engine) && !engine->drivers;
        useless_naps = needed ? 0 : useless_naps + 1;
        if (needed && engine->visits == visits) {
            drive_unattended(engine);
        } else if (useless_naps >= NAPS_BEFORE_PARKING && !engine->stopped) {
            engine->thread_parked = true;
            pthread_cond_wait(&engine->work, &engine->lock);
            engine->thread_parked = false;
            useless_naps = 0;
        }
    }
    engine_unlock(engine);
    return NULL;
}

bool engine_keep_going(struct engine *engine)
{
    if (engine->backlogs)
        flush_backlogs(engine);
    if (!has_work(engine) || engine->stopped)
        return true;
    if (engine->has_thread) {
        if (engine->thread_parked)
            pthread_cond_signal(&engine->work);
        return true;
    }
    /* Signals are for the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&engine->thread, NULL, run_in_background, engine);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return engine->has_thread = !error;
}

/* Ending */

static bool is_drained(struct engine *engine)
{
    for (int i = 0; i < engine->size * STREAMS; i++)
        if (!channel_is_drained(channel_at(engine, i)))
            return false;
    return true;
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
        if (now() >= deadline)
            return false;
        drive(engine, NULL, 0, pause, false);
    }
    return true;
}

void engine_stop(struct engine *engine)
{
    if (engine->stopped)
        return;
    engine_leave(engine);
    engine->stopped = true;
    engine->moves++;
    for (int i = 0; i < engine->size * STREAMS; i++)
        channel_close(channel_at(engine, i));
    if (engine->has_thread) {
        pthread_cond_signal(&engine->work);
        engine_unlock(engine);
        pthread_join(engine->thread, NULL);
        engine_lock(engine);
    }
}
