/* NCCL's interface, with checks that NCCL lacks. __init__.py describes the log and the script. */
#include "standin.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
} Config;

/* A stream that points in here counts its running kernels. On any other stream, a call stays
   in progress until its kernel has ended. */
enum { STREAMS = 1024 };
atomic_int standin_streams[STREAMS];

static const char ID_PREFIX[] = "stand\0in";

static _Thread_local struct {
    bool open;
    Comm *comm;
    void *stream;
    Operation operations[MAX_GROUPED];
    int length;
} group;

static void note(const char *format, ...) {
    const char *folder = getenv("STANDIN_NCCL_LOG");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/nccl-%d.log", folder ? folder : "", getpid());
    FILE *log = folder ? fopen(path, "ae") : NULL;
    if (!log) return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    fprintf(log, "%ld.%06ld ", now.tv_sec, now.tv_nsec / 1000);
    va_list values;
    va_start(values, format);
    vfprintf(log, format, values);
    va_end(values);
    fputc('\n', log);
    fclose(log);
}

static int misuse(const char *function, const char *what) {
    note("misuse %s: %s", function, what);
    fprintf(stderr, "stand-in NCCL: misuse of %s: %s\n", function, what);
    return INVALID_USAGE;
}

static double scripted(const Comm *comm, const char *name, double otherwise) {
    const char *only = getenv("STANDIN_NCCL_RANK"), *value = getenv(name);
    return value && (!comm || !only || atoi(only) == comm->rank) ? atof(value) : otherwise;
}

static void block_for(double seconds) {
    for (; seconds > 0; seconds -= 0.01) usleep(10000);
}

static int check_alive(const Comm *comm, const char *function) {
    if (!comm) return misuse(function, "no communicator");
    return comm->freed ? misuse(function, "already freed") : SUCCESS;
}

static int check_ready(const Comm *comm, const char *function) {
    if (check_alive(comm, function)) return INVALID_USAGE;
    return comm->state == SUCCESS ? SUCCESS : misuse(function, "in progress, or failed");
}

static int start(Comm *comm, void *(*work)(void *)) {
    if (comm->worker) pthread_join(comm->worker, NULL);
    comm->state = IN_PROGRESS;
    pthread_create(&comm->worker, NULL, work, comm);
    return IN_PROGRESS;
}

static int error_of(Comm *comm) { return scripted(comm, "STANDIN_NCCL_ERROR", REMOTE_ERROR); }

static void *initialise(void *argument) {
    Comm *comm = argument;
    bool ok = nap(comm, scripted(comm, "STANDIN_NCCL_INIT_SECONDS", 0)) && connect_ranks(comm);
    ok = ok && scripted(comm, "STANDIN_NCCL_FAIL_AT", -1) != 0;
    comm->state = ok ? SUCCESS : error_of(comm);
    return NULL;
}

static void *run_kernel(void *argument) {
    Comm *comm = argument;
    bool doomed = ++comm->launches == scripted(comm, "STANDIN_NCCL_FAIL_AT", -1);
    if (comm->stream) {
        ++*comm->stream;
        comm->state = SUCCESS;
    }
    double seconds = scripted(comm, "STANDIN_NCCL_KERNEL_SECONDS", 0);
    if (doomed || !nap(comm, seconds) || !run_operations(comm)) {
        if (!comm->aborted) comm->state = error_of(comm);
        while (nap(comm, 1)) {} /* Only an abort ends a kernel whose peer has gone. */
        for (Operation *op = comm->operations; op < comm->operations + comm->n_operations; op++)
            if (op->result) memset(op->result, 0x5a, op->count * item_sizes[op->dtype]);
    }
    if (comm->stream) --*comm->stream;
    else comm->state = SUCCESS;
    return NULL;
}

static void *finalize(void *argument) {
    Comm *comm = argument;
    comm->finalized = nap(comm, scripted(comm, "STANDIN_NCCL_FINALIZE_SECONDS", 0.002));
    comm->state = SUCCESS;
    return NULL;
}

int ncclGetVersion(int *version) {
    *version = scripted(NULL, "STANDIN_NCCL_VERSION", 22809);
    return SUCCESS;
}

int ncclGetUniqueId(UniqueId *id) {
    const char *interface = getenv("NCCL_SOCKET_IFNAME");
    note("ncclGetUniqueId interface=%s", interface ? interface : "");
    if (getrandom(id, sizeof *id, 0) != sizeof *id) return SYSTEM_ERROR;
    memcpy(id, ID_PREFIX, sizeof ID_PREFIX);
    return SUCCESS;
}

int ncclCommInitRankConfig(Comm **result, int size, UniqueId id, int rank, const Config *config) {
    note("%s rank=%d size=%d", __func__, rank, size);
    if (config->size != sizeof *config || config->magic != 0xcafebeef)
        return misuse(__func__, "the config's size or magic is wrong");
    if (config->version < 21400 || config->blocking || scripted(NULL, "NCCL_COMM_BLOCKING", 0))
        return misuse(__func__, "it would block");
    if (config->cgaClusterSize != INT_MIN || config->minCTAs != INT_MIN ||
        config->maxCTAs != INT_MIN || config->netName)
        return misuse(__func__, "the rest of the config is not unset");
    if (memcmp(&id, ID_PREFIX, sizeof ID_PREFIX) || rank < 0 || rank >= size || size > MAX_RANKS)
        return misuse(__func__, "the id, rank or size is wrong");
    Comm *comm = *result = calloc(1, sizeof *comm); /* never freed, so that late use shows */
    comm->creator = pthread_self();
    comm->id = id, comm->rank = rank, comm->size = size;
    memset(comm->links, -1, sizeof comm->links);
    return start(comm, initialise);
}

int ncclCommGetAsyncError(Comm *comm, int *state) {
    if (check_alive(comm, __func__)) return INVALID_USAGE;
    comm->callers++;
    block_for(scripted(comm, "STANDIN_NCCL_POLL_SECONDS", 0));
    *state = comm->state;
    comm->callers--;
    return SUCCESS;
}

int ncclGroupStart(void) {
    group.open = true;
    return SUCCESS;
}

int ncclGroupEnd(void) {
    Comm *comm = group.comm;
    int length = group.length;
    group.open = false, group.length = 0;
    if (length == 0) return SUCCESS;
    if (check_ready(comm, __func__)) return INVALID_USAGE;
    if (comm->worker) pthread_join(comm->worker, NULL);
    comm->worker = 0;
    memcpy(comm->operations, group.operations, sizeof group.operations);
    comm->n_operations = length;
    atomic_int *stream = group.stream;
    comm->stream = stream >= standin_streams && stream < standin_streams + STREAMS ? stream : NULL;
    return start(comm, run_kernel);
}

static int enqueue(const char *function, Operation op, Comm *comm, void *stream) {
    if (check_ready(comm, function)) return INVALID_USAGE;
    note("%s rank=%d count=%zu dtype=%d", function, comm->rank, op.count, op.dtype);
    bool known = op.kind == ALL_REDUCE ? op.detail == SUM || op.detail == MAX || op.detail == MIN
                                       : op.detail >= 0 && op.detail < comm->size;
    if (!known || op.dtype < 0 || op.dtype >= DTYPES || comm->finalized ||
        group.length == MAX_GROUPED)
        return misuse(function, "an argument is wrong, or it comes too late");
    group.comm = comm, group.stream = stream;
    group.operations[group.length++] = op;
    return group.open ? SUCCESS : ncclGroupEnd();
}

int ncclAllReduce(const void *source, void *result, size_t count, int dtype, int op, Comm *comm,
                  void *stream) {
    Operation operation = {ALL_REDUCE, source, result, count, dtype, op};
    return enqueue(__func__, operation, comm, stream);
}

int ncclBroadcast(const void *source, void *result, size_t count, int dtype, int root, Comm *comm,
                  void *stream) {
    Operation operation = {BROADCAST, source, result, count, dtype, root};
    return enqueue(__func__, operation, comm, stream);
}

int ncclSend(const void *source, size_t count, int dtype, int peer, Comm *comm, void *stream) {
    return enqueue(__func__, (Operation){SEND, source, NULL, count, dtype, peer}, comm, stream);
}

int ncclRecv(void *result, size_t count, int dtype, int peer, Comm *comm, void *stream) {
    return enqueue(__func__, (Operation){RECV, NULL, result, count, dtype, peer}, comm, stream);
}

int ncclCommFinalize(Comm *comm) {
    if (check_ready(comm, __func__)) return INVALID_USAGE;
    note("%s rank=%d", __func__, comm->rank);
    return start(comm, finalize);
}

static int release(Comm *comm, const char *function, const char *delay) {
    if (check_alive(comm, function)) return INVALID_USAGE;
    note("%s rank=%d", function, comm->rank);
    if (comm->callers) return misuse(function, "another thread is inside a call");
    comm->freed = comm->aborted = true;
    pthread_join(comm->worker, NULL);
    block_for(scripted(comm, delay, 0));
    disconnect(comm);
    return SUCCESS;
}

int ncclCommDestroy(Comm *comm) {
    if (check_ready(comm, __func__)) return INVALID_USAGE;
    if (!comm->finalized) return misuse(__func__, "not finalized, so it would block");
    return release(comm, __func__, "STANDIN_NCCL_DESTROY_SECONDS");
}

int ncclCommAbort(Comm *comm) {
    int version;
    ncclGetVersion(&version);
    if (comm && version < 21900 && !pthread_equal(comm->creator, pthread_self()))
        return misuse(__func__, "before 2.19, only the calling thread knows the job to abort");
    return release(comm, __func__, "STANDIN_NCCL_ABORT_SECONDS");
}

const char *ncclGetErrorString(int result) {
    static const char *names[] = {"no error",       "unhandled cuda error", "system error",
                                  "internal error", "invalid argument",     "invalid usage",
                                  "remote error",   "in progress"};
    return result >= 0 && result <= IN_PROGRESS ? names[result] : "unknown result code";
}

const char *ncclGetLastError(Comm *comm) {
    (void)comm;
    return "the stand-in's last error";
}
