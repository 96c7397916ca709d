/* What the stand-in's interface (nccl.c) and its transport (transport.c) share. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum { SUCCESS, CUDA_ERROR, SYSTEM_ERROR, INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_USAGE,
       REMOTE_ERROR, IN_PROGRESS };
enum { MAX_RANKS = 32, MAX_GROUPED = 2, DTYPES = 9 };
enum Kind { ALL_REDUCE, BROADCAST, SEND, RECV };
enum Reduction { SUM = 0, MAX = 2, MIN = 3 };

typedef struct { unsigned char bytes[128]; } UniqueId;

typedef struct {
    enum Kind kind;
    const char *source;
    char *result;
    size_t count;
    int dtype;
    int detail; /* the reduction, the root or the peer */
} Operation;

typedef struct {
    UniqueId id;
    int rank, size;
    int links[MAX_RANKS];
    atomic_int state, callers;
    atomic_bool aborted, finalized, freed;
    /* Like NCCL, it does each call's work on a thread of its own. */
    pthread_t creator, worker;
    Operation operations[MAX_GROUPED];
    int n_operations, launches;
    atomic_int *stream;
} Comm;

extern const size_t item_sizes[DTYPES];

/* Each returns false if a peer is lost or the communicator is aborted. */
bool nap(Comm *comm, double seconds);
bool connect_ranks(Comm *comm);
bool run_operations(Comm *comm);

void disconnect(Comm *comm);
