/* Moves host buffers between ranks, over Unix sockets that the unique id names. */
#include "standin.h"

#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { TICK_MS = 2 };

const size_t item_sizes[DTYPES] = {1, 1, 4, 4, 8, 8, 2, 4, 8};

typedef struct {
    int socket;
    char *bytes;
    size_t left;
} Flow;

bool nap(Comm *comm, double seconds) {
    for (; seconds > 0 && !comm->aborted; seconds -= TICK_MS / 1000.0) poll(NULL, 0, TICK_MS);
    return !comm->aborted;
}

static bool advance(Flow *flow, ssize_t moved) {
    if (moved <= 0) return moved < 0 && (errno == EAGAIN || errno == EINTR);
    flow->bytes += moved;
    flow->left -= moved;
    return true;
}

/* Both at once, so that a ring cannot deadlock. */
static bool exchange(Comm *comm, Flow out, Flow in) {
    const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    while ((out.left || in.left) && !comm->aborted) {
        struct pollfd waits[] = {{out.left ? out.socket : -1, POLLOUT, 0},
                                 {in.left ? in.socket : -1, POLLIN, 0}};
        poll(waits, 2, 5 * TICK_MS);
        if (out.left && !advance(&out, send(out.socket, out.bytes, out.left, flags))) return false;
        if (in.left && !advance(&in, recv(in.socket, in.bytes, in.left, flags))) return false;
    }
    return !comm->aborted;
}

static bool put(Comm *comm, int socket, const void *bytes, size_t size) {
    return exchange(comm, (Flow){socket, (char *)bytes, size}, (Flow){0});
}

static bool get(Comm *comm, int socket, void *bytes, size_t size) {
    return exchange(comm, (Flow){0}, (Flow){socket, bytes, size});
}

/* A name in the abstract namespace, made of the id's last bytes: one cut short finds nobody. */
static struct sockaddr_un address_of(Comm *comm, int rank) {
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {0, rank}};
    memcpy(address.sun_path + 2, comm->id.bytes + sizeof comm->id - 32, 32);
    return address;
}

static int open_socket(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

static bool dial(Comm *comm, int peer) {
    struct sockaddr_un address = address_of(comm, peer);
    int link = comm->links[peer] = open_socket();
    while (connect(link, (struct sockaddr *)&address, sizeof address))
        if (!nap(comm, 0.001)) return false;
    return put(comm, link, &comm->rank, sizeof comm->rank);
}

static bool answer(Comm *comm, int server) {
    struct pollfd wait = {server, POLLIN, 0};
    while (poll(&wait, 1, 5 * TICK_MS) < 1)
        if (comm->aborted) return false;
    int peer, link = accept4(server, NULL, NULL, SOCK_CLOEXEC);
    if (!get(comm, link, &peer, sizeof peer)) {
        close(link);
        return false;
    }
    comm->links[peer] = link;
    return true;
}

bool connect_ranks(Comm *comm) {
    struct sockaddr_un address = address_of(comm, comm->rank);
    int server = comm->links[comm->rank] = open_socket();
    bool ok = !bind(server, (struct sockaddr *)&address, sizeof address);
    ok = ok && !listen(server, MAX_RANKS);
    for (int peer = 0; ok && peer < comm->size; peer++)
        if (peer != comm->rank) ok = peer < comm->rank ? dial(comm, peer) : answer(comm, server);
    return ok;
}

void disconnect(Comm *comm) {
    for (int peer = 0; peer < comm->size; peer++)
        if (comm->links[peer] >= 0) close(comm->links[peer]);
}

#define COMBINE(code, type)                                                                    \
    case code:                                                                                 \
        for (size_t i = 0; i < op->count; i++) {                                               \
            type a = ((type *)op->result)[i], b = ((const type *)theirs)[i];                   \
            ((type *)op->result)[i] = op->detail == SUM ? a + b                                \
                                      : (op->detail == MAX ? a > b : a < b) ? a : b;           \
        }                                                                                      \
        break

static void combine(const Operation *op, const void *theirs) {
    switch (op->dtype) {
        COMBINE(0, int8_t);
        COMBINE(1, uint8_t);
        COMBINE(2, int32_t);
        COMBINE(3, uint32_t);
        COMBINE(4, int64_t);
        COMBINE(5, uint64_t);
        COMBINE(6, _Float16);
        COMBINE(7, float);
        COMBINE(8, double);
    }
}

static size_t size_of(const Operation *op) { return op->count * item_sizes[op->dtype]; }

static bool spread(Comm *comm, int root, char *bytes, size_t size) {
    if (comm->rank != root) return get(comm, comm->links[root], bytes, size);
    for (int peer = 0; peer < comm->size; peer++)
        if (peer != root && !put(comm, comm->links[peer], bytes, size)) return false;
    return true;
}

static bool reduce_on_first(Comm *comm, const Operation *op) {
    if (comm->rank != 0) return put(comm, comm->links[0], op->source, size_of(op));
    char *theirs = malloc(size_of(op));
    bool ok = true;
    memmove(op->result, op->source, size_of(op));
    for (int peer = 1; ok && peer < comm->size; peer++)
        if ((ok = get(comm, comm->links[peer], theirs, size_of(op)))) combine(op, theirs);
    free(theirs);
    return ok;
}

/* Like NCCL, it compares nothing across ranks. */
bool run_operations(Comm *comm) {
    Flow out = {0}, in = {0};
    for (const Operation *op = comm->operations; op < comm->operations + comm->n_operations; op++)
        switch (op->kind) {
        case ALL_REDUCE:
            if (!reduce_on_first(comm, op) || !spread(comm, 0, op->result, size_of(op)))
                return false;
            break;
        case BROADCAST:
            if (comm->rank == op->detail) memmove(op->result, op->source, size_of(op));
            if (!spread(comm, op->detail, op->result, size_of(op))) return false;
            break;
        case SEND:
            out = (Flow){comm->links[op->detail], (char *)op->source, size_of(op)};
            break;
        case RECV:
            in = (Flow){comm->links[op->detail], op->result, size_of(op)};
        }
    return exchange(comm, out, in);
}
