/* The engine, as _engine/interface.py describes it. */
#include "../binding.h"

static unsigned generation;

static void note_fork(void)
{
    generation++;
}

void count_forks(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

bool is_own_engine(const EngineObject *owner)
{
    return owner->generation == generation;
}

struct engine *enter(EngineObject *owner)
{
    if (!engine_try_lock(owner->engine)) {
        PyThreadState *state = PyEval_SaveThread();
        engine_lock(owner->engine);
        PyEval_RestoreThread(state);
    }
    return owner->engine;
}

PyObject *flagged_ranks(bool *flags, int count)
{
    PyObject *ranks = PyList_New(0);
    for (int rank = 0; ranks && rank < count; rank++) {
        PyObject *number = flags[rank] ? PyLong_FromLong(rank) : NULL;
        if (flags[rank] && (!number || PyList_Append(ranks, number)))
            Py_CLEAR(ranks);
        Py_XDECREF(number);
    }
    free(flags);
    return ranks;
}

PyObject *failure_tuple(struct failure failure)
{
    return Py_BuildValue("iiK", failure.fault, failure.peer, (unsigned long long)failure.number);
}

/* Engine(rank, size, cores) */
static PyObject *new_engine(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    int rank, size, cores;
    if (!PyArg_ParseTuple(args, "iii", &rank, &size, &cores))
        return NULL;
    if (rank < 0 || rank >= size || size > MOST_RANKS)
        return PyErr_Format(PyExc_ValueError, "a job has at most %d ranks", MOST_RANKS);
    EngineObject *self = PyObject_New(EngineObject, type);
    if (self) {
        self->generation = generation;
        if (!(self->engine = engine_new(rank, size, cores))) {
            PyErr_SetFromErrno(PyExc_OSError);
            Py_CLEAR(self);
        }
    }
    return (PyObject *)self;
}

/* connect(peer, stream, socket, frame bytes) */
static PyObject *connect_socket(PyObject *self, PyObject *args)
{
    struct engine *engine = ((EngineObject *)self)->engine;
    int peer, stream, socket;
    Py_ssize_t frame_bytes;
    if (!PyArg_ParseTuple(args, "iiin", &peer, &stream, &socket, &frame_bytes))
        return NULL;
    if (peer < 0 || peer >= engine->size || stream < 0 || stream >= STREAMS)
        return PyErr_Format(PyExc_ValueError, "no such channel");
    return engine_connect(engine, peer, stream, socket, frame_bytes) ? Py_NewRef(Py_None)
                                                                     : PyErr_SetFromErrno(PyExc_OSError);
}

static bool read_neighbour(const struct engine *engine, PyObject *tuple, struct neighbour *neighbour, int *rank)
{
    const char *doorbell;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(tuple, "iiy#", rank, &neighbour->pid, &doorbell, &length))
        return false;
    if (*rank < 0 || *rank >= engine->size || (size_t)length > sizeof neighbour->doorbell.sun_path)
        return refused(PyErr_Format(PyExc_ValueError, "no such neighbour"));
    neighbour->doorbell.sun_family = AF_UNIX;
    memcpy(neighbour->doorbell.sun_path, doorbell, length);
    neighbour->doorbell_length = offsetof(struct sockaddr_un, sun_path) + length;
    return true;
}

/* share(memory, doorbell, geometry, our place, [(rank, pid, doorbell's name) of each on this host]) */
static PyObject *share(PyObject *self, PyObject *args)
{
    struct engine *engine = ((EngineObject *)self)->engine;
    int memory, doorbell, place, ranks[MOST_RANKS];
    struct geometry sizes;
    PyObject *neighbours;
    if (!PyArg_ParseTuple(args, "ii(nnn)iO!", &memory, &doorbell, &sizes.frame_bytes, &sizes.ring_bytes,
                          &sizes.pool_blocks, &place, &PyList_Type, &neighbours))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(neighbours);
    if (count > engine->size || place < 0 || place >= count || !sizes.pool_blocks || sizes.pool_blocks > MOST_BLOCKS)
        return PyErr_Format(PyExc_ValueError, "no such segment");
    struct segment *segment = segment_open(memory, doorbell, sizes, count, place);
    for (Py_ssize_t i = 0; segment && i < count; i++) {
        if (!read_neighbour(engine, PyList_GET_ITEM(neighbours, i), &segment->neighbours[i], &ranks[i])) {
            segment_close(segment);
            return NULL;
        }
    }
    return segment && engine_share(engine, segment, ranks) ? Py_NewRef(Py_None) : PyErr_SetFromErrno(PyExc_OSError);
}

static void dealloc(PyObject *object)
{
    EngineObject *self = (EngineObject *)object;
    if (self->engine && is_own_engine(self))
        engine_free(self->engine);
    PyObject_Free(self);
}

static PyObject *wait_for_any(PyObject *self, PyObject *args)
{
    PyObject *list;
    double seconds;
    int fresh;
    if (!PyArg_ParseTuple(args, "O!dp", &PyList_Type, &list, &seconds, &fresh))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(list);
    struct op **ops = malloc((count + 1) * sizeof *ops);
    if (!ops)
        return PyErr_NoMemory();
    bool done = false;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *state = PyList_GET_ITEM(list, i);
        RequestObject *request = Py_IS_TYPE(state, StateType) ? ((StateObject *)state)->request : NULL;
        if (!request || request->context->owner != (EngineObject *)self) {
            free(ops);
            return PyErr_Format(PyExc_ValueError, "the requests belong to different jobs");
        }
        ops[i] = &request->op;
        done |= ops[i]->done;
    }
    done = done || wait_without_gil((EngineObject *)self, ops, count, seconds, fresh);
    free(ops);
    return PyBool_FromLong(done);
}

/* One list for each stream, of every rank's count. */
static PyObject *count_lists(const int64_t *counts, int size)
{
    npy_intp shape[] = {STREAMS, size};
    PyObject *table = PyArray_SimpleNewFromData(2, shape, NPY_INT64, (void *)counts);
    PyObject *lists = table ? PyArray_ToList((PyArrayObject *)table) : NULL;
    Py_XDECREF(table);
    return lists;
}

static PyObject *snapshot(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    int size = ((EngineObject *)self)->engine->size;
    int64_t *sent = calloc(2 * STREAMS * size, sizeof *sent);
    bool *needed = sent ? calloc(size, sizeof *needed) : NULL;
    if (!needed) {
        free(sent);
        return PyErr_NoMemory();
    }
    int64_t *taken = sent + STREAMS * size;

    struct engine *engine = enter((EngineObject *)self);
    engine_poll_all(engine, true);
    unsigned long long moves = engine->moves;
    struct group *group;
    TAILQ_FOREACH (group, &engine->busy, in_busy)
        if (!TAILQ_EMPTY(&group->collectives))
            op_needs(engine, TAILQ_FIRST(&group->collectives), needed);
    for (int i = 0; i < STREAMS * size; i++) {
        const struct channel *channel = channel_to(engine, i % size, i / size);
        sent[i] = channel->sent;
        taken[i] = channel->held ? -1 : (int64_t)channel->taken;
    }
    engine_unlock(engine);

    PyObject *result =
        Py_BuildValue("KNNN", moves, flagged_ranks(needed, size), count_lists(sent, size), count_lists(taken, size));
    free(sent);
    return result;
}

static PyObject *lose(PyObject *self, PyObject *args)
{
    int rank;
    if (!PyArg_ParseTuple(args, "i", &rank))
        return NULL;
    struct engine *engine = enter((EngineObject *)self);
    if (rank >= 0 && rank < engine->size)
        engine_lose(engine, rank);
    engine_unlock(engine);
    Py_RETURN_NONE;
}

static PyObject *drain(PyObject *self, PyObject *args)
{
    double seconds;
    if (!PyArg_ParseTuple(args, "d", &seconds))
        return NULL;
    struct engine *engine = ((EngineObject *)self)->engine;
    PyThreadState *state = PyEval_SaveThread();
    engine_lock(engine);
    bool drained = engine_drain(engine, seconds);
    engine_unlock(engine);
    PyEval_RestoreThread(state);
    return PyBool_FromLong(drained);
}

static PyObject *stop(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    struct engine *engine = enter((EngineObject *)self);
    engine_stop(engine);
    engine_unlock(engine);
    Py_RETURN_NONE;
}

static PyMethodDef engine_methods[] = {
    {"connect", connect_socket, METH_VARARGS, NULL},
    {"share", share, METH_VARARGS, NULL},
    {"wait", wait_for_any, METH_VARARGS, NULL},
    {"snapshot", snapshot, METH_NOARGS, NULL},
    {"lose", lose, METH_VARARGS, NULL},
    {"drain", drain, METH_VARARGS, NULL},
    {"stop", stop, METH_NOARGS, NULL},
    {0},
};

PyTypeObject EngineType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Engine",
    .tp_basicsize = sizeof(EngineObject),
    .tp_new = new_engine,
    .tp_dealloc = dealloc,
    .tp_methods = engine_methods,
};
