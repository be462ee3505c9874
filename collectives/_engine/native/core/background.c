/* The background thread. It takes over only when no caller has come by for the length of a nap: a program that starts
 * requests and waits for them at once pays nothing for it. */
#include "engine.h"

#include <errno.h>
#include <signal.h>

#include "../clock.h"

#define NAP (500 * MICROSECOND)
enum { NAPS_BEFORE_PARKING = 20 };

static void drive_unattended(struct engine *engine)
{
    for (uint64_t visits = engine->visits; has_work(engine) && !engine->stopped;) {
        if (!LIST_EMPTY(&engine->waiters) || engine->visits != visits)
            return;
        uint64_t moves = engine->moves;
        engine_advance(engine);
        if (moves == engine->moves)
            engine_sleep(engine, now() + SECOND);
        else if (engine->contenders)
            engine_yield(engine);
    }
}

static void *run_in_background(void *argument)
{
    struct engine *engine = argument;
    engine_lock(engine);
    for (int useless_naps = 0; !engine->stopped;) {
        uint64_t visits = engine->visits;
        engine_await(engine, &engine->work, now() + NAP);
        bool needed = has_work(engine) && LIST_EMPTY(&engine->waiters);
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
    engine_flush_backlogs(engine);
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

void engine_stop(struct engine *engine)
{
    if (engine->stopped)
        return;
    engine_leave(engine);
    engine->stopped = true;
    engine->moves++;
    if (engine->segment) {
        rings_announce(engine->segment);
        segment_leave(engine->segment);
    }
    for (int i = 0; i < engine->size * STREAMS; i++)
        channel_close(channel_at(engine, i));
    if (engine->segment)
        segment_close(engine->segment);
    engine->segment = NULL;
    if (engine->has_thread) {
        pthread_cond_signal(&engine->work);
        engine_unlock(engine);
        pthread_join(engine->thread, NULL);
        engine_lock(engine);
    }
}
