#include "client/run/storage.h"

#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "shared/memory.h"
#include "shared/units.h"

enum {
    CLASSES_PER_DOUBLING = 4,
    SMALLEST_SHIFT = 8,
    LARGEST_SHIFT = 47,
    HUGE_PAGE = 2 << 20,
    MAPPED_SIZE = 256 << 10,
    RUNS_PER_PERIOD = 32,
    CLASS_COUNT = (LARGEST_SHIFT - SMALLEST_SHIFT) * CLASSES_PER_DOUBLING + 1,
};

_Static_assert(sizeof(struct storage) <= STORAGE_ALIGNMENT, "it heads its block");

struct compiled_pool {
    pthread_mutex_t lock;
    bool closed;
    size_t used, spare;        /* in bytes */
    size_t spare_limit;        /* a block that would exceed it is freed */
    size_t peak, earlier_peak; /* of `used`, in this period and in the one before */
    unsigned runs;             /* may wrap */
    struct storage *free[CLASS_COUNT];
    void *shared; /* a search tree of struct lasting, by contents */
};

static size_t class_size(unsigned size_class)
{
    size_t base = (size_t)1 << (SMALLEST_SHIFT + size_class / CLASSES_PER_DOUBLING);
    return base + base / CLASSES_PER_DOUBLING * (size_class % CLASSES_PER_DOUBLING);
}

static unsigned class_of(size_t size)
{
    if (size <= class_size(0))
        return 0;
    unsigned shift = 63 - __builtin_clzll(size - 1);
    size_t base = (size_t)1 << shift;
    return (shift - SMALLEST_SHIFT) * CLASSES_PER_DOUBLING +
           (size - 1 - base) / (base / CLASSES_PER_DOUBLING) + 1;
}

static struct storage *pop_spare(compiled_pool *pool, unsigned size_class)
{
    struct storage *block = pool->free[size_class];
    if (block) {
        pool->free[size_class] = block->next_free;
        pool->spare -= class_size(size_class);
    }
    return block;
}

/* Small blocks go first: they are the cheapest to make again. */
static void trim(compiled_pool *pool, size_t spare)
{
    for (unsigned size_class = 0; pool->spare > spare; size_class++) {
        while (pool->spare > spare && pool->free[size_class])
            free(pop_spare(pool, size_class));
    }
}

static void unlock_or_destroy(compiled_pool *pool)
{
    bool finished = pool->closed && pool->used == 0 && !pool->shared;
    pthread_mutex_unlock(&pool->lock);
    if (finished) {
        pthread_mutex_destroy(&pool->lock);
        free(pool);
    }
}

compiled_pool *compiled_pool_new(void)
{
    compiled_pool *pool = calloc(1, sizeof *pool);
    if (pool) {
        pthread_mutex_init(&pool->lock, NULL);
        pool->spare_limit = SIZE_MAX;
    }
    return pool;
}

void compiled_pool_free(compiled_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closed = true;
    trim(pool, 0);
    unlock_or_destroy(pool);
}

void pool_limit_spare(compiled_pool *pool, size_t spare)
{
    pthread_mutex_lock(&pool->lock);
    pool->spare_limit = spare;
    trim(pool, spare);
    pthread_mutex_unlock(&pool->lock);
}

/* Each list has its most recent block first. */
static void free_idle_blocks(compiled_pool *pool)
{
    for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
        struct storage **link = &pool->free[size_class];
        while (*link && pool->runs - (*link)->last_run <= RUNS_PER_PERIOD)
            link = &(*link)->next_free;
        while (*link) {
            struct storage *idle = *link;
            *link = idle->next_free;
            pool->spare -= class_size(size_class);
            free(idle);
        }
    }
}

void pool_count_run(compiled_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    if (++pool->runs % RUNS_PER_PERIOD == 0) {
        free_idle_blocks(pool);
        pool->earlier_peak = pool->peak;
        pool->peak = pool->used;
    }
    pthread_mutex_unlock(&pool->lock);
}

/* They take a fraction of the time to fault in and to unmap. */
static void ask_for_huge_pages(char *data, size_t size)
{
    size_t head = -(uintptr_t)data % HUGE_PAGE;
    if (size >= head + HUGE_PAGE)
        madvise(data + head, (size - head) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

static struct storage *new_block(compiled_pool *pool, unsigned size_class)
{
    struct storage *block =
        aligned_alloc(STORAGE_ALIGNMENT, STORAGE_ALIGNMENT + class_size(size_class));
    if (block) {
        *block = (struct storage){
            .data = (char *)block + STORAGE_ALIGNMENT,
            .pool = pool,
            .size_class = size_class,
        };
        ask_for_huge_pages(block->data, class_size(size_class));
    }
    return block;
}

/* A spare block of up to twice the size will do. */
static struct storage *take_block(compiled_pool *pool, unsigned wanted)
{
    struct storage *block = NULL;
    pthread_mutex_lock(&pool->lock);
    for (unsigned c = wanted; !block && c <= wanted + CLASSES_PER_DOUBLING && c < CLASS_COUNT; c++)
        block = pop_spare(pool, c);
    if (!block)
        block = new_block(pool, wanted);
    if (block) {
        pool->used += class_size(block->size_class);
        if (pool->used > pool->peak)
            pool->peak = pool->used;
        trim(pool, 2 * MAX(pool->peak, pool->earlier_peak) - pool->used);
    }
    pthread_mutex_unlock(&pool->lock);
    return block;
}

static void return_block(struct storage *block)
{
    compiled_pool *pool = block->pool;
    size_t size = class_size(block->size_class);
    pthread_mutex_lock(&pool->lock);
    pool->used -= size;
    if (pool->closed || pool->spare + size > pool->spare_limit) {
        free(block);
    } else {
        block->last_run = pool->runs;
        block->next_free = pool->free[block->size_class];
        pool->free[block->size_class] = block;
        pool->spare += size;
    }
    unlock_or_destroy(pool);
}

struct storage *storage_allocate(compiled_pool *pool, size_t size, struct error *err)
{
    bool possible = size <= class_size(CLASS_COUNT - 1);
    struct storage *block = possible ? take_block(pool, class_of(size)) : NULL;
    if (!block) {
        error_set(err, ERR_LIMIT, "cannot allocate %s", format_size(size).text);
        return NULL;
    }
    atomic_store_explicit(&block->references, 1, memory_order_relaxed);
    return block;
}

bool storage_adopt(struct storage **storage, compiled_value *value, struct storage *parent,
                   struct error *err)
{
    if (!value->release) {
        *storage = storage_ref(parent);
        return true;
    }
    if (!(*storage = malloc(sizeof **storage))) {
        compiled_value_release(value);
        return error_no_memory(err);
    }
    **storage = (struct storage){
        .references = 1,
        .handle = value->handle,
        .release = TAKE(value->release),
        .parent = storage_ref(parent),
    };
    return true;
}

/* The handle of lasting storage. */
struct lasting {
    char *data;
    size_t size;
    compiled_pool *pool; /* that lists it, if it is shared */
    size_t users;        /* under that pool's lock */
};

static int compare_contents(const void *left, const void *right)
{
    const struct lasting *a = left, *b = right;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return a == b ? 0 : memcmp(a->data, b->data, a->size);
}

static void release_lasting(void *handle)
{
    struct lasting *lasting = handle;
    compiled_pool *pool = lasting->pool;
    if (pool) {
        pthread_mutex_lock(&pool->lock);
        bool is_last = --lasting->users == 0;
        if (is_last)
            tdelete(lasting, &pool->shared, compare_contents);
        unlock_or_destroy(pool);
        if (!is_last)
            return;
    }
    if (lasting->size >= MAPPED_SIZE)
        munmap(lasting->data, lasting->size);
    else
        free(lasting->data);
    free(lasting);
}

/* A mapping goes back to the system when it is freed, which the middle of the heap does not. */
static char *allocate_zeros(size_t size)
{
    if (size < MAPPED_SIZE) {
        char *data = aligned_alloc(STORAGE_ALIGNMENT, roundup(size + 1, STORAGE_ALIGNMENT));
        return data ? memset(data, 0, size) : NULL;
    }
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    madvise(data, size, MADV_HUGEPAGE);
    return data;
}

struct storage *storage_allocate_lasting(size_t size, struct error *err)
{
    AUTO_FREE struct lasting *lasting = calloc(1, sizeof *lasting);
    if (!lasting || !(lasting->data = allocate_zeros(size))) {
        error_set(err, ERR_LIMIT, "cannot allocate %s", format_size(size).text);
        return NULL;
    }
    lasting->size = size;
    char *data = lasting->data;
    compiled_value value = { .handle = TAKE(lasting), .release = release_lasting };
    struct storage *storage;
    if (!storage_adopt(&storage, &value, NULL, err))
        return NULL;
    storage->data = data;
    return storage;
}

static void unmap_file(void *handle)
{
    struct iovec *mapping = handle;
    munmap(mapping->iov_base, mapping->iov_len);
    free(mapping);
}

/* It is writable because an output may view a weight. */
struct storage *storage_map_file(const char *path, size_t *size, struct error *err)
{
    AUTO_FREE struct iovec *mapping = malloc(sizeof *mapping);
    if (!allocated(mapping, err))
        return NULL;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    char *data = MAP_FAILED;
    if (fd >= 0 && fstat(fd, &status) == 0)
        data = mmap(NULL, *size = status.st_size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    if (data == MAP_FAILED) {
        error_set_errno(err, "cannot map the file");
        return NULL;
    }
    *mapping = (struct iovec){ data, *size };
    compiled_value value = { .handle = TAKE(mapping), .release = unmap_file };
    struct storage *storage;
    if (!storage_adopt(&storage, &value, NULL, err))
        return NULL;
    storage->data = data;
    return storage;
}

void storage_share(struct storage *storage, compiled_pool *pool)
{
    struct lasting *own = storage->handle;
    pthread_mutex_lock(&pool->lock);
    struct lasting **found = tsearch(own, &pool->shared, compare_contents);
    struct lasting *shared = found ? *found : own;
    if (found && shared->users++ == 0)
        shared->pool = pool;
    pthread_mutex_unlock(&pool->lock);
    if (shared != own)
        release_lasting(own);
    storage->handle = shared;
    storage->data = shared->data;
}

struct storage *storage_ref(struct storage *storage)
{
    if (storage)
        atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
    return storage;
}

void storage_unref(struct storage *storage)
{
    if (!storage || atomic_fetch_sub_explicit(&storage->references, 1, memory_order_acq_rel) > 1)
        return;
    if (storage->pool) {
        return_block(storage);
        return;
    }
    storage->release(storage->handle);
    storage_unref(storage->parent);
    free(storage);
}

struct hold {
    struct storage *storage;
    int64_t dimensions[]; /* the shape, then the strides */
};

static void release_hold(void *handle)
{
    struct hold *hold = handle;
    storage_unref(hold->storage);
    free(hold);
}

bool value_hold(compiled_value *value, struct storage *storage)
{
    DLTensor *tensor = &value->tensor;
    size_t size = tensor->ndim * sizeof(int64_t);
    struct hold *hold = malloc(sizeof *hold + 2 * size);
    if (!hold)
        return false;
    hold->storage = storage_ref(storage);
    tensor->shape = memcpy(hold->dimensions, tensor->shape, size);
    tensor->strides = memcpy(hold->dimensions + tensor->ndim, tensor->strides, size);
    value->handle = hold;
    value->release = release_hold;
    return true;
}

/* The handle of a value that the library lends is its storage. */
compiled_value compiled_value_retain(const compiled_value *value)
{
    compiled_value kept = *value;
    bool held = value->release == release_hold;
    struct storage *storage = held ? ((struct hold *)value->handle)->storage : value->handle;
    return kept.kind != COMPILED_TENSOR || value_hold(&kept, storage) ? kept
                                                                      : (compiled_value){ 0 };
}

void compiled_value_release(compiled_value *value)
{
    if (value->release)
        value->release(value->handle);
    *value = (compiled_value){ 0 };
}

struct exported {
    DLManagedTensor managed;
    compiled_value value;
};

static void delete_exported(DLManagedTensor *managed)
{
    struct exported *exported = managed->manager_ctx;
    compiled_value_release(&exported->value);
    free(exported);
}

DLManagedTensor *compiled_value_export(compiled_value *value)
{
    struct exported *exported = malloc(sizeof *exported);
    if (!exported)
        return NULL;
    *exported = (struct exported){ { value->tensor, exported, delete_exported }, *value };
    *value = (compiled_value){ 0 };
    return &exported->managed;
}
