#include "client/run/openmp.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

/* Less work than this for each thread is done sooner than the thread can join in. */
enum {
    WORK_PER_THREAD = 16384,
    WORK_PER_PIECE = 4 * WORK_PER_THREAD,
    FEWEST_PIECES = 3, /* of a share that is worth cutting */
    NEIGHBOURS_HELPED = 3,

    /* Between the threads' scratch memory, so that none prefetches lines that another is writing.
     */
    SCRATCH_GAP = 4096,
};

/* How many forks lie between the first process and this one. To ask for the process's id at each
 * launch would take a system call. */
static unsigned generation;

static void note_fork(void)
{
    generation++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

struct openmp openmp_find(void)
{
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    pthread_once(&watching, watch_forks);

    /* LLVM's and Intel's runtimes export GNU's interface too. Ours is never closed, because its
     * threads outlive every program. */
    void *library = RTLD_DEFAULT;
    if (!dlsym(library, "GOMP_parallel") && !(library = dlopen("libgomp.so.1", RTLD_NOW)))
        return (struct openmp){ 0 };
    return (struct openmp){
        .parallel = dlsym(library, "GOMP_parallel"),
        .max_threads = dlsym(library, "omp_get_max_threads"),
        .set_max_threads = dlsym(library, "omp_set_num_threads"),
        .team_size = dlsym(library, "omp_get_num_threads"),
        .thread_number = dlsym(library, "omp_get_thread_num"),
        .generation = generation,
    };
}

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* A forked child has none of its parent's threads, and would wait for them for ever. */
int openmp_team_size(const struct openmp *openmp, int limit)
{
    if (!openmp->parallel || generation != openmp->generation)
        return 1;
    return limit > 0 ? limit : openmp->max_threads();
}

/* The team keeps its full size, as libgomp ends the threads that a smaller one leaves out. */
void openmp_divide(const struct openmp *openmp, struct launch *launch, int64_t work, int limit)
{
    int64_t useful = least(launch->items, work / WORK_PER_THREAD);
    launch->team = launch->workers = 1;
    if (useful > 1) {
        launch->team = openmp_team_size(openmp, limit);
        launch->workers = least(useful, launch->team);
    }
    int64_t pieces = work / WORK_PER_PIECE;
    if (launch->grain > 0 && launch->items <= MOST_SHARED_ITEMS &&
        pieces >= (int64_t)launch->workers * FEWEST_PIECES) {
        launch->cuts.least = (launch->items + pieces - 1) / pieces;
        launch->cuts.grain = least(launch->grain, launch->items);
    }
}

size_t launch_divide_scratch(struct launch *launch, int64_t size)
{
    if (size <= 0 || launch->items <= 0)
        return 0;
    size_t total;
    launch->scratch_size = ((size_t)size + 2 * (size_t)SCRATCH_GAP - 1) & -(size_t)SCRATCH_GAP;
    return __builtin_mul_overflow(launch->scratch_size, launch->workers, &total) ? SIZE_MAX : total;
}

struct region {
    const struct openmp *openmp;
    const struct launch *launch;
    struct share *shares; /* by worker; null if each does its own in one call */

    /* Also tells ThreadSanitizer, which cannot see into OpenMP, where the threads start and end. */
    atomic_int fault;
};

static int run_piece(const struct launch *launch, int worker, struct piece piece)
{
    char *scratch =
        launch->scratch ? (char *)launch->scratch + worker * launch->scratch_size : NULL;
    return launch->kernel(launch->data, launch->scalars, piece.begin, piece.end, scratch);
}

/* OpenMP may give fewer threads than the launch has workers, and these then help with every share.
 */
static int run_shares(const struct region *region, int worker, int workers)
{
    const struct launch *launch = region->launch;
    if (!region->shares)
        return run_piece(launch, worker, piece_of_worker(launch->items, worker, workers));
    int helped = workers < launch->workers ? launch->workers : NEIGHBOURS_HELPED;
    int fault = 0;
    struct piece piece;
    for (int i = 0; i <= helped && i < launch->workers; i++) {
        struct share *share = &region->shares[(worker + i) % launch->workers];
        while (fault == 0 && share_take(share, launch->cuts, i > 0, &piece))
            fault = run_piece(launch, worker, piece);
    }
    return fault;
}

static void run_thread(void *data)
{
    struct region *region = data;
    int fault = atomic_load(&region->fault);
    int worker = region->openmp->thread_number();
    int workers = least(region->openmp->team_size(), region->launch->workers);
    if (fault == 0 && worker < workers)
        fault = run_shares(region, worker, workers);

    int seen = 0;
    while (!atomic_compare_exchange_weak(&region->fault, &seen, seen != 0 ? seen : fault))
        continue;
}

int openmp_run(const struct openmp *openmp, const struct launch *launch)
{
    if (launch->workers <= 1)
        return launch->kernel(launch->data, launch->scalars, 0, launch->items, launch->scratch);
    struct share shares[launch->workers];
    struct region region = { openmp, launch, .shares = launch->cuts.grain ? shares : NULL };
    for (int i = 0; region.shares && i < launch->workers; i++)
        share_init(&shares[i], piece_of_worker(launch->items, i, launch->workers));
    atomic_store(&region.fault, 0);
    openmp->parallel(run_thread, &region, launch->team, 0);
    return atomic_load(&region.fault);
}

/* In a parallel region a library stays on its thread. Outside, it goes by this thread's limit. */
int openmp_run_library(const struct openmp *openmp, const struct launch *launch)
{
    if (launch->workers > 1 || !openmp->parallel)
        return openmp_run(openmp, launch);
    int limit = openmp->max_threads();
    openmp->set_max_threads(1);
    int fault = openmp_run(openmp, launch);
    openmp->set_max_threads(limit);
    return fault;
}
