/* The entry: every call on a group comes through here, on its way to the engine. See _core/entry/__init__.py.
 *
 *   collective_calls.c, message_calls.c   read a call's arguments into a request
 *   mpi_calls.c                           does the same for the commonest calls of collectives.MPI
 *   lookups.c                             remembers what Python decided for a kind of call, and for a dtype
 *   buffers.c                             gives the engine the memory of inputs and outputs
 *   dlpack.c                              makes an array on the memory of a torch tensor
 *   waits.c                               starts a request, and waits for it for the first moments
 *   results.c                             makes the result of a finished request
 *   history.c                             notes what was called, and where, for reports
 *   types/                                the Python types
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL collectives_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../core/engine.h"

/* What Python decides for us, by the names that _core/entry/hooks.py gives them. */
// clang-format off
#define EACH_HOOK(X) \
    X(ANY) X(Request) X(RequestState) X(Status) X(Received) X(attributed_site) X(is_users) \
    X(check_rank) X(check_tag) X(check_one_each) X(element_of) X(names_within) X(dtype_of) \
    X(as_input) X(as_output) X(like) X(pack) X(loads) X(unpack) X(by_function) \
    X(refuse_shape) X(refuse_out) X(refuse_pieces) X(refuse_count) X(on_start)
// clang-format on

#define DECLARE_HOOK(name) PyObject *name;
extern struct hooks {
    EACH_HOOK(DECLARE_HOOK)
} hooks;

#define CALL(function, ...)                                                                                            \
    PyObject_Vectorcall(function, (PyObject *[]){__VA_ARGS__}, sizeof(PyObject *[]){__VA_ARGS__} / sizeof(PyObject *), \
                        NULL)

/* For a function that returns a bool, and has just had an error raised, perhaps by a hook. */
static inline bool refused(PyObject *nothing)
{
    Py_XDECREF(nothing);
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_SystemError, "a call was refused without a reason");
    return false;
}

typedef struct {
    PyObject ob_base;
    struct engine *engine;
    unsigned generation; /* of the process that made it */
} EngineObject;

typedef struct {
    PyObject ob_base;
    struct plan plan;
} PlanObject;

/* As `Content`, `Yield` and `Route` in _core/entry/routes.py. */
enum content { ARRAYS, OBJECTS, BYTES };
enum yield { NOTHING, SAME, STACKED, SLICE, ARRIVAL, ARRIVALS, JOINED };
enum { MOST_CHOICES = 3 };

struct route {
    PyObject *object;
    uint64_t check;
    enum yield yields;
    bool on_blocks, reads, folds, cuts, from_root;
    int inputs, outputs;
    struct choice {
        uint64_t up_to;
        const struct plan *plan;
    } choices[MOST_CHOICES];
};

/* As `Element` in _core/entry/elements.py. */
struct element {
    PyObject *object;
    PyArray_Descr *dtype;
    PyObject *code;
    size_t identity_bytes, partial_width;
    uint64_t dtype_check, check;
    bool direct, padded;
    struct kernel kernel;
};

/* All that a report says of a call. It becomes text only then. */
enum { SIGNATURE_AXES = 4 };
struct signature {
    PyObject *call;    /* a collective's route, or a message's name */
    PyObject *element; /* NULL for bytes, and where there is no input */
    PyObject *detail;  /* a label that stands in for all else, or a shape with too many axes */
    npy_intp axes;     /* -1 where there is no input */
    npy_intp shape[SIGNATURE_AXES];
};

/* A place in the user's program: a code object and an offset in it, or text. */
struct site {
    PyObject *where;
    int instruction;
};

/* The collectives that were started on a group, with the latest as runs of identical calls. */
struct history {
    uint64_t calls, digest, run_count, capacity;
    struct run *runs;
};

typedef struct RequestObject RequestObject;

typedef struct {
    PyObject ob_base;
    EngineObject *owner;
    struct group *group; /* NULL once it is closed */
    int size;
    PyObject *membership, *planner;
    struct history history;
    uint64_t receipts;
    TAILQ_HEAD(, RequestObject) retained; /* the requests that go on even if the user drops them */
    size_t retained_count, prune_at;
} ContextObject;

/* The Python side of a buffer. */
struct slot {
    PyObject *owner; /* whose memory it is */
    PyObject *view;  /* the user's array that is filled from it at the end, if the engine cannot do that itself */
};

enum { INLINE_BUFFERS = 2 };

struct RequestObject {
    PyObject ob_base;
    struct op op;
    ContextObject *context;
    struct slot *slots;
    struct signature signature;
    struct site site;
    int peer; /* of a message, within the group, as it was asked for */
    long tag;
    enum content content;
    enum yield yields;
    int first_output;
    bool posted, retained, with_status, has_views;
    bool fills_out; /* `then` writes the user's `out` */
    bool settled;
    unsigned long maker;                     /* the thread that is making the result, or 0 */
    PyObject *out, *model;                   /* the user's, and the input whose kind of container the result takes */
    PyObject *sending;                       /* the synchronous send whose receipt this request receives */
    PyObject *result, *then, *value, *error; /* see _core/entry/request_state.py */
    PyObject *dict, *weak_references;
    TAILQ_ENTRY(RequestObject) in_retained;
    struct slot inline_slots[INLINE_BUFFERS];
    struct buffer inline_buffers[INLINE_BUFFERS];
};

typedef struct {
    PyObject ob_base;
    RequestObject *request;
} StateObject;

/* Whether the user's `out` has yet to be filled once the engine is done. That happens even if nobody waits. */
static inline bool owes_out(const RequestObject *request)
{
    return request->has_views || request->fills_out || (request->yields == JOINED && request->out);
}

extern PyTypeObject EngineType, PlanType, ContextType, MethodType, *RequestType, *StateType;

/* types/engine.c */

void count_forks(void);
/* False in a forked child, where the lock may be held by a thread that no longer exists. */
bool is_own_engine(const EngineObject *owner);
/* Takes the engine's lock. While it has to wait for that, it lets go of the GIL. */
struct engine *enter(EngineObject *owner);
/* The numbers of the flags that are set, as a list. Frees the flags. */
PyObject *flagged_ranks(bool *flags, int count);
PyObject *failure_tuple(struct failure failure);

/* types/context.c */

/* Raises what keeps the call `name` from starting on the group, if anything does. */
bool context_is_usable(ContextObject *self, PyObject *name);
bool context_retain(ContextObject *self, RequestObject *request);
void context_release(ContextObject *self, RequestObject *request);
bool has_arguments(Py_ssize_t count, Py_ssize_t least, Py_ssize_t most);
bool read_rank(ContextObject *self, PyObject *value, const char *name, int *rank);

/* collective_calls.c and message_calls.c: the methods of a context. */

typedef PyObject *entry_fn(ContextObject *self, PyObject *const *args, Py_ssize_t count);
entry_fn call_collective, call_blocks, call_run_bytes, call_run_byte_blocks;
entry_fn call_send, call_recv, call_sendrecv, call_probe;
entry_fn call_send_bytes, call_recv_bytes, call_sendrecv_bytes, call_probe_bytes;
/* Each reads the arguments of a call on bytes, and returns a request that has not started. */
RequestObject *read_byte_collective(ContextObject *context, PyObject *name, PyObject *kind, PyObject *x, PyObject *out,
                                    PyObject *dtype, PyObject *op, PyObject *root);
RequestObject *read_byte_message(ContextObject *context, PyObject *name, enum op_kind kind, PyObject *data,
                                 PyObject *peer, PyObject *tag);

/* mpi_calls.c */

/* Takes the state of a communicator. It returns NULL without an error to leave the call to Python. */
typedef PyObject *short_path_fn(PyObject *comm, PyObject *const *args);
short_path_fn *short_path_named(const char *name, Py_ssize_t arguments);
PyObject *install_mpi(PyObject *module, PyObject *args);
PyObject *end_mpi_requests(PyObject *module, PyObject *handles);

/* A cache keyed by addresses. A key has a set of several entries, newest first. With one entry, two keys that a loop
 * uses would push each other out on every turn, in one process out of a hundred. */
enum { WAYS = 4 };

static inline size_t set_for(uint64_t key, size_t sets)
{
    return (key * 0x9e3779b97f4a7c15 >> 40) % sets;
}

/* Overwrites the oldest entry, and leaves the first for the caller to fill. */
#define MAKE_ROOM(set) memmove((set) + 1, (set), (WAYS - 1) * sizeof *(set))

/* lookups.c: what these return is valid until Python code next runs. */

struct question {
    PyObject *name, *kind;
    enum content content;
    bool on_blocks;
    int root;
};

const struct route *find_route(ContextObject *context, struct question question);
/* `op` is NULL where nothing is folded. */
const struct element *find_element(PyArray_Descr *dtype, PyObject *op);
/* A new reference to the dtype that a code stands for. */
PyArray_Descr *find_dtype(const char *code, size_t length);
/* A new reference. A record's fields can be renamed in place, so each result gets a copy of its dtype. */
PyArray_Descr *own_dtype(PyArray_Descr *dtype);

/* buffers.c: `position` is the place within a list, or -1. It is only for errors. */

struct shape {
    int axes;
    npy_intp lengths[NPY_MAXDIMS];
};

void read_shape(struct shape *shape, PyArrayObject *array);
PyObject *shape_tuple(const struct shape *shape);
/* Each of these gives buffer `index` its memory, or says what it expects. */
const struct element *set_input_array(RequestObject *request, int index, PyObject *x, PyObject *op, int position);
const struct element *set_output_array(RequestObject *request, int index, PyObject *out, int position);
bool set_new_array(RequestObject *request, int index, PyArray_Descr *dtype, const struct shape *shape);
bool set_bytes(RequestObject *request, int index, PyObject *data, bool writable);
/* The same for any content, with the type header that it has or expects. `out` may be None. */
bool set_input(RequestObject *request, int index, PyObject *x, int position);
bool set_output(RequestObject *request, int index, PyObject *out, int position);
bool write_type_header(struct buffer *buffer, const struct element *element, const struct shape *shape,
                       bool identity_only);
bool overlap(const struct buffer *a, const struct buffer *b);
/* Gives an input memory of its own. */
bool detach_input(RequestObject *request, int index);
/* Whether `x` may be a container that results should come back in. */
bool is_foreign(PyObject *x);

/* dlpack.c */

PyObject *view_of_dlpack(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* history.c */

void sign_with_shape(struct signature *signature, const struct element *element, const struct shape *shape);
void signature_clear(struct signature *signature);
PyObject *signature_tuple(const struct signature *signature);
bool find_site(struct site *site);
bool history_record(struct history *history, const RequestObject *request);
PyObject *history_tuple(const struct history *history);
void history_clear(struct history *history);

/* types/request.c */

PyTypeObject *make_request_type(PyObject *base);
RequestObject *request_new(ContextObject *context, enum op_kind kind, enum content content);
bool request_grow(RequestObject *self, size_t buffer_count);
/* From now on the engine touches none of its memory. */
void request_cancel(RequestObject *self);

/* types/state.c */

PyTypeObject *make_state_type(PyObject *base);
PyObject *state_of(RequestObject *request);

/* results.c */

/* Of a request that has succeeded. It is made once. */
PyObject *request_result(RequestObject *self);
/* The same, for one that needs nothing more of Python. That settles it. */
PyObject *request_settle(RequestObject *self);

/* waits.c */

enum manner { BLOCKING, POLLING, IN_BACKGROUND };
/* Starts one request, or two that belong together. */
bool requests_post(RequestObject *first, RequestObject *second, enum manner manner);
/* Blocks until they are done, and returns the result of the last. If that raises, none of them goes on. */
PyObject *requests_finish(RequestObject *first, RequestObject *second);
/* Starts a send and a receive, whose buffers may overlap, and returns the result of the latter. */
PyObject *requests_exchange(RequestObject *sending, RequestObject *receiving);
/* Starts it, and returns it or its result. Takes over the reference; `ready` is false if an error is raised already. */
PyObject *request_run(RequestObject *self, bool ready, PyObject *async_op);
/* Whether it is a request for which C can wait, together with `other` unless that is NULL. */
bool can_wait_in_c(PyObject *object, const RequestObject *other);
/* Whether all of them succeed within the first moments. */
bool all_succeed_soon(RequestObject *const *requests, size_t count, bool has_spun);
/* Whether one of the operations is done, within that time. */
bool wait_without_gil(EngineObject *owner, struct op *const *ops, size_t count, double seconds, bool fresh);
PyObject *request_wait(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords);
PyObject *request_done(PyObject *self, PyObject *nothing);
PyObject *wait_briefly_for_all(PyObject *module, PyObject *requests);
PyObject *wait_briefly_for_any(PyObject *module, PyObject *requests);
