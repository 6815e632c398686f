#include "daemon/graph/fusion/schedule.h"

#include "daemon/graph/fusion/overwrites.h"
#include "daemon/graph/prim/layout.h"

/* Past these a kernel runs out of registers, and the C compiler's time grows faster than the code.
 */
enum {
    MAX_TASKS = 24,
    MAX_WEIGHT = 400,
    MAX_CANDIDATES = 6,
    CONTRACTION_WEIGHT = 80,
};

enum {
    SHORT_RUN = 16 /* elements */
};

struct placement {
    struct step *writer;     /* the last, if there are several */
    struct step *reader;     /* the latest to be placed that reads most of it */
    struct step *multiplier; /* the latest to have it as a contraction's left operand */
    size_t visit;
    bool placed;
    const struct prim *first_store, *next_store; /* stores that follow their value at once */
};

struct scheduler {
    const struct program *program;
    struct arena *arena;
    struct fact *facts;
    struct placement *placements;
    GPtrArray *steps;
    size_t clock;
    size_t epoch;

    /* Of the task that is being placed. */
    bool once;
    GPtrArray *reads;
    size_t weight;
    size_t visit;
};

static struct step *resolve(struct step *step)
{
    while (step && step->merged_into)
        step = step->merged_into;
    return step;
}

static struct step *writer_of(const struct scheduler *scheduler, const struct prim *prim)
{
    return resolve(scheduler->placements[prim->id].writer);
}

static const struct prim *read_at(const struct scheduler *scheduler, size_t i)
{
    return scheduler->reads->pdata[i];
}

static void add_read(struct scheduler *scheduler, const struct prim *prim)
{
    struct placement *placement = &scheduler->placements[prim->id];
    if (placement->visit != scheduler->visit)
        g_ptr_array_add(scheduler->reads, (gpointer)prim);
    placement->visit = scheduler->visit;
}

static void collect_operands(struct scheduler *scheduler, const struct prim *prim, size_t first);

static void collect_reads(struct scheduler *scheduler, const struct prim *prim)
{
    scheduler->weight++;
    if (is_read(scheduler->facts, prim)) {
        add_read(scheduler, base_in_memory(scheduler->facts, prim));
    } else if (!prim_is_leaf(prim)) {
        collect_operands(scheduler, prim, 0);
    }
}

static void collect_operands(struct scheduler *scheduler, const struct prim *prim, size_t first)
{
    for (size_t i = first; i < prim->operand_count && !prim_is_leaf(prim); i++)
        if (!prim_repeats_operand(prim, i))
            collect_reads(scheduler, prim->operands[i]);
}

static void begin_task(struct scheduler *scheduler)
{
    g_ptr_array_set_size(scheduler->reads, 0);
    scheduler->weight = 1;
    scheduler->visit++;
}

static void collect_memory_operands(struct scheduler *scheduler, const struct prim *prim)
{
    for (size_t i = 0; i < prim->operand_count; i++)
        add_read(scheduler, base_in_memory(scheduler->facts, prim->operands[i]));
}

static void survey_task(struct scheduler *scheduler, const struct task *task)
{
    begin_task(scheduler);
    if (task->kind == TASK_SCATTER || task->kind == TASK_PATCH) {
        bool in_place = scheduler->facts[task->prim->id].in_place;
        add_read(scheduler, in_place ? updated_base(task->prim) : task->prim);
    }
    if (task->kind == TASK_SCATTER) {
        collect_operands(scheduler, task->prim, 1);
    } else if (task_contracts(task)) {
        collect_memory_operands(scheduler, task->prim);
        scheduler->weight = CONTRACTION_WEIGHT;
    } else if (task->kind == TASK_VALUE) {
        collect_operands(scheduler, task->prim, 0);
    } else {
        collect_reads(scheduler, task->domain);
    }
}

static struct step *new_step(struct scheduler *scheduler, uint32_t region)
{
    struct step *step = ARENA_NEW(scheduler->arena, struct step, 1);
    step->region = region;
    step->once = scheduler->once;
    step->time = ++scheduler->clock;
    step->epoch = scheduler->epoch;
    step->inputs = arena_list(scheduler->arena);
    step->tasks = arena_array(scheduler->arena, sizeof(struct task));
    g_ptr_array_add(scheduler->steps, step);
    return step;
}

/* What the step does not compute itself must be in memory before it. */
static void add_dependencies(struct scheduler *scheduler, struct step *step)
{
    for (size_t i = 0; i < scheduler->reads->len; i++) {
        const struct prim *read = read_at(scheduler, i);
        struct step *writer = writer_of(scheduler, read);
        step->pinned |= scheduler->facts[read->id].overwritten;
        if (read->kind == PRIM_INPUT)
            g_ptr_array_add(step->inputs, (gpointer)first_alias(read));
        if (!writer || writer == step)
            continue;
        scheduler->facts[read->id].stored = true;
        writer->pinned = true;
        if (writer->time > step->time)
            step->time = ++scheduler->clock;
    }
}

/* Adds the tasks to the kernel if they fit. */
static bool try_append(struct scheduler *scheduler, struct step *kernel, const struct task *tasks,
                       size_t count, size_t weight)
{
    size_t known = kernel->tasks->len;
    bool write_back = tasks->kind == TASK_WRITE_BACK;
    if (known > 0 && !write_back &&
        (known + count > MAX_TASKS || kernel->weight + weight > MAX_WEIGHT))
        return false;

    g_array_append_vals(kernel->tasks, tasks, count);
    AUTO_BODY struct body *body = body_build(scheduler->program, scheduler->facts, &kernel->space,
                                             (const struct task *)kernel->tasks->data,
                                             kernel->tasks->len, write_back ? 0 : known);
    if (!body) {
        g_array_set_size(kernel->tasks, known);
        return false;
    }
    kernel->space = body->space;
    kernel->weight += weight;
    return true;
}

static bool is_open(const struct scheduler *scheduler, const struct step *step, uint32_t region)
{
    return step && !step->closed && step->epoch == scheduler->epoch && step->region == region &&
           step->once == scheduler->once;
}

static bool could_run_in(const struct scheduler *scheduler, const struct step *kernel)
{
    for (size_t i = 0; kernel->pinned && i < scheduler->reads->len; i++) {
        const struct step *writer = writer_of(scheduler, read_at(scheduler, i));
        if (writer && writer->time > kernel->time)
            return false;
    }
    return true;
}

static const struct size *point_count(const struct scheduler *scheduler, const struct step *kernel)
{
    return space_extent(&kernel->space, scheduler->program->graph->sizes,
                        space_axes(&kernel->space));
}

/* Kernels that nothing depends on are independent of each other, so a task that uses the values of
 * several can have them all in registers. */
static void merge_writers(struct scheduler *scheduler, uint32_t region)
{
    struct step *first = NULL;
    for (size_t i = 0; i < scheduler->reads->len; i++) {
        struct step *other = writer_of(scheduler, read_at(scheduler, i));
        if (!is_open(scheduler, other, region) || other->pinned || other == first)
            continue;
        const struct size *count = point_count(scheduler, other);
        if (!first || size_estimate(count) > size_estimate(point_count(scheduler, first))) {
            first = other;
        } else if (count == point_count(scheduler, first) &&
                   try_append(scheduler, first, (const struct task *)other->tasks->data,
                              other->tasks->len, other->weight)) {
            other->merged_into = first;
            first->time = MAX(first->time, other->time);
            g_ptr_array_extend(first->inputs, other->inputs, NULL, NULL);
        }
    }
}

struct candidates {
    size_t count;
    struct step *kernels[MAX_CANDIDATES];
};

/* Keeps those from `first` on in order, the largest first: fusing there saves the most. */
static void add_candidate(const struct scheduler *scheduler, struct candidates *candidates,
                          size_t first, struct step *kernel, uint32_t region)
{
    for (size_t i = 0; i < candidates->count; i++)
        if (candidates->kernels[i] == kernel)
            return;
    if (candidates->count == MAX_CANDIDATES || !is_open(scheduler, kernel, region) ||
        !could_run_in(scheduler, kernel))
        return;
    double size = size_estimate(point_count(scheduler, kernel));
    size_t at = candidates->count++;
    for (; at > first && size_estimate(point_count(scheduler, candidates->kernels[at - 1])) < size;
         at--)
        candidates->kernels[at] = candidates->kernels[at - 1];
    candidates->kernels[at] = kernel;
}

static bool is_major(const struct scheduler *scheduler, const struct prim *read,
                     const struct task *task)
{
    return 2 * size_estimate(prim_numel(scheduler->program, read)) >
           size_estimate(prim_numel(scheduler->program, task->domain));
}

/* Whether the pieces of a concatenation share cache lines, so are best written together. */
static bool is_interleaved(const struct task *task)
{
    const struct prim *concat = task->prim;
    return concat->kind == PRIM_CONCAT && task->kind == TASK_PIECE &&
           size_mul(task->domain->shape[concat->dim], concat->layout.strides[concat->dim])->high <
               SHORT_RUN;
}

static struct step *join_kernel(struct scheduler *scheduler, const struct task *task)
{
    uint32_t region = task->prim->region;
    merge_writers(scheduler, region);

    struct candidates candidates = { 0 };
    if (is_interleaved(task))
        add_candidate(scheduler, &candidates, 0, writer_of(scheduler, task->prim), region);
    for (size_t i = 0; i < scheduler->reads->len; i++)
        add_candidate(scheduler, &candidates, 0, writer_of(scheduler, read_at(scheduler, i)),
                      region);
    size_t writers = candidates.count;
    const struct size *count = prim_numel(scheduler->program, task->domain);
    for (size_t i = 0; i < scheduler->reads->len; i++) {
        const struct prim *read = read_at(scheduler, i);
        struct step *reader = resolve(scheduler->placements[read->id].reader);
        if (reader && is_major(scheduler, read, task) && point_count(scheduler, reader) == count)
            add_candidate(scheduler, &candidates, writers, reader, region);
    }

    for (size_t i = 0; i < candidates.count; i++)
        if (try_append(scheduler, candidates.kernels[i], task, 1, scheduler->weight))
            return candidates.kernels[i];
    return NULL;
}

static struct step *start_kernel(struct scheduler *scheduler, const struct task *task)
{
    struct step *kernel = new_step(scheduler, task->prim->region);
    kernel->space = task_space(task);

    /* A task always fits alone, unless its sizes have overflowed, which the caller reports. */
    if (!try_append(scheduler, kernel, task, 1, scheduler->weight))
        g_array_append_val(kernel->tasks, *task);
    return kernel;
}

/* Contractions of one left operand share a kernel, and so do those of their users that need both.
 */
static struct step *place_contraction(struct scheduler *scheduler, const struct task *task)
{
    struct step **latest = &scheduler->placements[task->prim->operands[0]->id].multiplier;
    struct candidates candidates = { 0 };
    add_candidate(scheduler, &candidates, 0, resolve(*latest), task->prim->region);
    if (candidates.count > 0 &&
        try_append(scheduler, candidates.kernels[0], task, 1, scheduler->weight))
        return candidates.kernels[0];
    return *latest = start_kernel(scheduler, task);
}

static bool runs_alone(const struct task *task)
{
    return task->kind == TASK_SCATTER || task->kind == TASK_PATCH || task->kind == TASK_REQUIRE ||
           task->prim->kind == PRIM_SCAN;
}

static void place_task(struct scheduler *scheduler, const struct task *task)
{
    if (size_is(prim_numel(scheduler->program, task->domain), 0))
        return;
    survey_task(scheduler, task);
    struct step *kernel = runs_alone(task)       ? NULL
                          : task_contracts(task) ? place_contraction(scheduler, task)
                                                 : join_kernel(scheduler, task);
    if (!kernel)
        kernel = start_kernel(scheduler, task);
    kernel->closed = runs_alone(task);
    add_dependencies(scheduler, kernel);
    for (size_t i = 0; i < scheduler->reads->len && !kernel->closed && !task_contracts(task); i++)
        if (is_major(scheduler, read_at(scheduler, i), task))
            scheduler->placements[read_at(scheduler, i)->id].reader = kernel;

    /* Only the last writer of a value is remembered, so each must keep its place. */
    struct placement *placement = &scheduler->placements[task->prim->id];
    kernel->pinned |= task->kind == TASK_PIECE;
    if (!placement->writer || resolve(placement->writer)->time < kernel->time)
        placement->writer = kernel;
}

static void place_pieces(struct scheduler *scheduler, const struct prim *concat)
{
    const struct size *offset = size_constant(scheduler->program->graph->sizes, 0);
    for (size_t i = 0; i < concat->operand_count; i++) {
        const struct prim *piece = concat->operands[i];
        place_task(scheduler, &(struct task){ TASK_PIECE, concat, piece, offset });
        offset = size_add(offset,
                          size_mul(piece->shape[concat->dim], concat->layout.strides[concat->dim]));
    }
}

static void place_anchor(struct scheduler *scheduler, const struct prim *prim)
{
    const struct fact *fact = &scheduler->facts[prim->id];
    if (fact->piecewise) {
        place_pieces(scheduler, prim);
    } else if (prim->patch && fact->in_place) {
        place_task(scheduler, &(struct task){ TASK_PATCH, prim, prim->patch->value, NULL });
    } else if (prim->kind == PRIM_SCATTER) {
        if (!fact->in_place)
            place_task(scheduler, &(struct task){ TASK_PIECE, prim, prim->operands[0], NULL });
        place_task(scheduler,
                   &(struct task){ TASK_SCATTER, prim, prim->operands[1 + prim->rank], NULL });
    } else {
        const struct prim *domain = prim_def(prim->kind)->visits_operand ? prim->operands[0] : prim;
        place_task(scheduler, &(struct task){ TASK_VALUE, prim, domain, NULL });
    }
}

static void place_effect(struct scheduler *scheduler, const struct prim *effect)
{
    struct step *step = new_step(scheduler, effect->region);
    step->effect = effect;
    step->closed = step->pinned = true;
    scheduler->placements[effect->id].writer = step;

    begin_task(scheduler);
    collect_memory_operands(scheduler, effect);
    add_dependencies(scheduler, step);
    scheduler->epoch += effect->call ? host_binds_symbols(effect->call) : !effect->routine;
}

static bool follows_its_value(const struct prim *prim)
{
    return prim->kind == PRIM_STORE && prim->region == prim->operands[0]->region;
}

static void place_prim(struct scheduler *scheduler, const struct prim *prim)
{
    struct placement *placement = &scheduler->placements[prim->id];
    if (!scheduler->facts[prim->id].live || placement->placed)
        return;
    placement->placed = true;
    if (scheduler->facts[prim->id].adopted)
        place_prim(scheduler, scheduler->facts[prim->id].adopted);
    scheduler->once = scheduler->facts[prim->id].once;
    if (prim->kind == PRIM_RESULT)
        placement->writer = writer_of(scheduler, prim->operands[0]);
    else if (prim->kind == PRIM_REQUIRE)
        place_task(scheduler, &(struct task){ TASK_REQUIRE, prim, prim->operands[0], NULL });
    else if (prim_def(prim->kind)->is_step)
        place_effect(scheduler, prim);
    else if (scheduler->facts[prim->id].anchor)
        place_anchor(scheduler, prim);

    for (const struct prim *store = placement->first_store; store;
         store = scheduler->placements[store->id].next_store)
        place_prim(scheduler, store);
}

/* From here on, an input's `reader` is the last step to use it. */
static void find_last_readers(struct scheduler *scheduler)
{
    for (size_t id = 0; id < scheduler->program->prims->len; id++)
        scheduler->placements[id].reader = NULL;
    for (size_t i = 0; i < scheduler->steps->len; i++) {
        struct step *step = scheduler->steps->pdata[i];
        for (size_t j = 0; !step->merged_into && j < step->inputs->len; j++) {
            const struct prim *input = step->inputs->pdata[j];
            struct step **last = &scheduler->placements[input->id].reader;
            if (!*last || (*last)->time < step->time)
                *last = step;
        }
    }
}

/* The kernel that computes the new value writes it, if nothing later needs the old one. */
static void place_write_back(struct scheduler *scheduler, const struct prim *write_back)
{
    const struct prim *value = write_back->operands[1];
    const struct task task = { TASK_WRITE_BACK, write_back, value, NULL };
    if (size_is(prim_numel(scheduler->program, value), 0))
        return;
    survey_task(scheduler, &task);

    struct placement *input =
        &scheduler->placements[first_alias(write_back->operands[0]->layout.base)->id];
    struct step *kernel = writer_of(scheduler, base_in_memory(scheduler->facts, value));
    if (!kernel || kernel->closed || kernel->once || kernel->region != write_back->region ||
        input->writer || (input->reader && input->reader->time > kernel->time) ||
        !try_append(scheduler, kernel, &task, 1, 0))
        kernel = start_kernel(scheduler, &task);
    add_dependencies(scheduler, kernel);
    input->writer = kernel;
}

static gint compare_times(gconstpointer left, gconstpointer right)
{
    const struct step *a = *(struct step *const *)left;
    const struct step *b = *(struct step *const *)right;
    return (a->time > b->time) - (a->time < b->time);
}

static GPtrArray *ordered_steps(const struct scheduler *scheduler)
{
    GPtrArray *steps = arena_list(scheduler->arena);
    for (size_t i = 0; i < scheduler->steps->len; i++)
        if (!((struct step *)scheduler->steps->pdata[i])->merged_into)
            g_ptr_array_add(steps, scheduler->steps->pdata[i]);
    g_ptr_array_sort(steps, compare_times);
    return steps;
}

GPtrArray *schedule(const struct program *program, struct fact *facts)
{
    struct prim *const *prims = (struct prim *const *)program->prims->pdata;
    size_t count = program->prims->len;
    g_autofree struct placement *placements = g_new0(struct placement, count);
    g_autoptr(GPtrArray) steps = g_ptr_array_new();
    g_autoptr(GPtrArray) reads = g_ptr_array_new();
    struct scheduler scheduler = { .program = program,
                                   .arena = program->graph->arena,
                                   .facts = facts,
                                   .placements = placements,
                                   .steps = steps,
                                   .reads = reads };

    for (size_t id = count; id-- > 0;)
        if (follows_its_value(prims[id])) {
            struct placement *value = &placements[prims[id]->operands[0]->id];
            placements[id].next_store = value->first_store;
            value->first_store = prims[id];
        }
    for (size_t id = 0; id < count; id++)
        if (!follows_its_value(prims[id]))
            place_prim(&scheduler, prims[id]);

    scheduler.once = false;
    find_last_readers(&scheduler);
    for (size_t id = 0; id < count; id++)
        if (prims[id]->kind == PRIM_WRITE_BACK && !facts[id].in_place)
            place_write_back(&scheduler, prims[id]);
    return ordered_steps(&scheduler);
}
