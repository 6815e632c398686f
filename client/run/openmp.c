#include "client/run/openmp.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <unistd.h>

/* Less work than this for each thread is done sooner than the thread can join in. */
enum {
    WORK_PER_THREAD = 16384
};

struct openmp openmp_find(void)
{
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
        .process = getpid(),
    };
}

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* The team keeps its full size, as libgomp ends the threads that a smaller one leaves out. A forked
 * child has none of its parent's threads, and would wait for them for ever. */
void openmp_divide(const struct openmp *openmp, struct launch *launch, int64_t work, int limit)
{
    int64_t useful = least(launch->items, work / WORK_PER_THREAD);
    launch->team = launch->workers = 1;
    if (useful > 1 && openmp->parallel && getpid() == openmp->process) {
        launch->team = limit > 0 ? limit : openmp->max_threads();
        launch->workers = least(useful, launch->team);
    }
}

struct region {
    const struct openmp *openmp;
    const struct launch *launch;

    /* Also tells ThreadSanitizer, which cannot see into OpenMP, where the threads start and end. */
    atomic_int fault;
};

static int run_share(const struct launch *launch, int worker, int workers)
{
    int64_t share = launch->items / workers, rest = launch->items % workers;
    int64_t begin = worker * share + least(worker, rest);
    char *scratch = launch->scratch ? launch->scratch + worker * launch->scratch_size : NULL;
    return launch->kernel(launch->data, launch->scalars, begin, begin + share + (worker < rest),
                          scratch);
}

static void run_thread(void *data)
{
    struct region *region = data;
    int fault = atomic_load(&region->fault);
    int worker = region->openmp->thread_number();
    int workers = least(region->openmp->team_size(), region->launch->workers);
    if (fault == 0 && worker < workers)
        fault = run_share(region->launch, worker, workers);

    int seen = 0;
    while (!atomic_compare_exchange_weak(&region->fault, &seen, seen != 0 ? seen : fault))
        continue;
}

int openmp_run(const struct openmp *openmp, const struct launch *launch)
{
    if (launch->workers == 1)
        return launch->kernel(launch->data, launch->scalars, 0, launch->items, launch->scratch);
    struct region region = { .openmp = openmp, .launch = launch };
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
