/* Runs a plan's kernels through tests/data/replay.c, on buffers in a shared file. */
#include <fcntl.h>
#include <glib/gstdio.h>
#include <inttypes.h>
#include <math.h>
#include <sys/mman.h>

#include "client/run/element.h"
#include "client/run/scalars.h"
#include "daemon/graph/prim/print.h"
#include "shared/scope.h"
#include "tests/support/prims.h"
#include "tests/support/support.h"

enum {
    PAGE = 1 << 16,
    FENCE = 128,
    FENCE_BYTE = 0xa5,
};

struct machine {
    struct trial *trial;
    const Pb__Plan *plan;
    const char *directory;
    struct scalars scalars;
    size_t *starts, *ends; /* of each buffer in the image, then of the scratch memory */
    size_t size;
    unsigned char *image;
};

const struct toolchain *test_toolchains(void)
{
    static const struct toolchain emulated[] = {
        { "neon", "aarch64-linux-gnu-gcc", "qemu-aarch64" }, { 0 }
    };
    static const struct toolchain native[] = { { "neon", "cc", NULL }, { 0 } };
    static const struct toolchain x86[] = {
        { "avx512", "cc", NULL }, { "avx2", "cc", NULL }, { "sse2", "cc", NULL }, { 0 }
    };
    if (getenv("COMPILED_TEST_NEON"))
        return emulated;
    const struct toolchain *first = x86;
    while (first->target && !target_runs_here(target_find(first->target, NULL)))
        first++;
    return first->target ? first : native;
}

static int64_t scalar(struct machine *machine, uint32_t index)
{
    struct error err;
    int64_t value = 0;
    assert_ok(scalars_get(&machine->scalars, index, &value, &err), err);
    return value;
}

static const Pb__Tensor *tensor_of(const struct machine *machine, const Pb__Operand *operand)
{
    return machine->plan->tensors[operand->index];
}

static const struct prim *port_value(const GArray *ports, size_t i)
{
    return g_array_index(ports, struct port, i).value;
}

static void bind_symbols(struct machine *machine)
{
    struct arena *arena = machine->trial->graph->arena;
    size_t count = machine->plan->n_scalars;
    machine->scalars =
        (struct scalars){ machine->plan->scalars, ARENA_NEW(arena, bool, count),
                          ARENA_NEW(arena, union number, count), ARENA_NEW(arena, bool, count) };
    for (size_t i = 0; i < machine->plan->n_inputs; i++) {
        const struct prim *input = port_value(machine->trial->program->inputs, i);
        for (size_t d = 0; d < input->rank; d++)
            scalars_bind(&machine->scalars, tensor_of(machine, machine->plan->inputs[i])->sizes[d],
                         trial_size(machine->trial, input->shape[d]));
    }
}

static size_t element_count(struct machine *machine, const Pb__Tensor *tensor)
{
    size_t count = 1;
    for (size_t d = 0; d < tensor->n_sizes; d++)
        count *= scalar(machine, tensor->sizes[d]);
    return count;
}

/* In bytes from the start of its buffer. */
static size_t element_offset(struct machine *machine, const Pb__Tensor *tensor, size_t position)
{
    int64_t offset = tensor->has_offset ? scalar(machine, tensor->offset) : 0;
    for (size_t d = tensor->n_sizes; d-- > 0 && position > 0;) {
        int64_t size = scalar(machine, tensor->sizes[d]);
        offset += (int64_t)position % size * scalar(machine, tensor->strides[d]);
        position /= size;
    }
    return offset * dtype_def(tensor->dtype)->size;
}

static size_t buffer_bytes(struct machine *machine, size_t buffer)
{
    const Pb__Plan *plan = machine->plan;
    if (buffer < plan->n_buffers) {
        const Pb__Tensor *tensor = plan->tensors[plan->buffers[buffer]->tensor];
        size_t count = element_count(machine, tensor);
        return count ? element_offset(machine, tensor, count - 1) + dtype_def(tensor->dtype)->size
                     : 0;
    }
    int64_t scratch = 0;
    for (size_t i = 0; i < plan->n_steps; i++)
        if (plan->steps[i]->call && plan->steps[i]->call->has_scratch)
            scratch = MAX(scratch, scalar(machine, plan->steps[i]->call->scratch));
    return scratch;
}

static const char *path_in(const struct machine *machine, const char *name)
{
    return arena_printf(machine->trial->graph->arena, "%s/%s", machine->directory, name);
}

static void lay_out(struct machine *machine)
{
    size_t count = machine->plan->n_buffers + 1;
    machine->starts = ARENA_NEW(machine->trial->graph->arena, size_t, count);
    machine->ends = ARENA_NEW(machine->trial->graph->arena, size_t, count);
    for (size_t i = 0; i < count; i++) {
        size_t bytes = buffer_bytes(machine, i);
        machine->ends[i] = machine->size + (bytes + FENCE + PAGE - 1) / PAGE * PAGE;
        machine->starts[i] = machine->ends[i] - bytes;
        machine->size = machine->ends[i] + PAGE;
    }
    AUTO_CLOSE int file = open(path_in(machine, "image"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(ftruncate(file, (off_t)machine->size), 0);
    machine->image = mmap(NULL, machine->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    assert_true(machine->image != MAP_FAILED);
    for (size_t i = 0; i < count; i++)
        memset(machine->image + machine->starts[i] - FENCE, FENCE_BYTE,
               machine->ends[i] - machine->starts[i] + FENCE);
}

static void *address_of(struct machine *machine, const Pb__Tensor *tensor, size_t position)
{
    return machine->image + machine->starts[tensor->buffer] +
           element_offset(machine, tensor, position);
}

union wide {
    float f32;
    double f64;
    int64_t i64;
};

static void write_tensor(struct machine *machine, const Pb__Tensor *tensor, const number *values)
{
    enum dtype type = element_wide_type(tensor->dtype);
    for (size_t i = element_count(machine, tensor); i-- > 0;) {
        union wide wide;
        if (type == DTYPE_F32)
            wide.f32 = (float)values[i];
        else if (type == DTYPE_F64)
            wide.f64 = (double)values[i];
        else
            wide.i64 = (int64_t)values[i];
        element_narrow(&wide, tensor->dtype, address_of(machine, tensor, i), 1, 1);
    }
}

static number **read_tensors(struct machine *machine, Pb__Operand *const *operands, size_t count)
{
    struct arena *arena = machine->trial->graph->arena;
    number **tensors = ARENA_NEW(arena, number *, count);
    for (size_t k = 0; k < count; k++) {
        const Pb__Tensor *tensor = tensor_of(machine, operands[k]);
        enum dtype type = element_wide_type(tensor->dtype);
        size_t length = element_count(machine, tensor);
        tensors[k] = arena_own(arena, g_new(number, length + 1), g_free);
        for (size_t i = 0; i < length; i++) {
            union wide wide;
            element_widen(&wide, tensor->dtype, address_of(machine, tensor, i), 1, 1);
            tensors[k][i] = type == DTYPE_F32   ? (number)wide.f32
                            : type == DTYPE_F64 ? (number)wide.f64
                                                : (number)wide.i64;
        }
    }
    return tensors;
}

static void append_tensors(struct machine *machine, GString *script, const uint32_t *tensors,
                           size_t count)
{
    for (size_t i = 0; i < count; i++) {
        unsigned char *first = address_of(machine, machine->plan->tensors[tensors[i]], 0);
        g_string_append_printf(script, " %td", first - machine->image);
    }
}

static void write_script(struct machine *machine)
{
    const Pb__Plan *plan = machine->plan;
    g_autoptr(GString) script = g_string_new(NULL);
    g_string_append_printf(script, "%zu %d %zu", machine->size, PAGE, plan->n_buffers + 1);
    for (size_t i = 0; i <= plan->n_buffers; i++)
        g_string_append_printf(script, " %zu", machine->ends[i]);
    for (size_t i = 0; i < plan->n_steps; i++) {
        const Pb__Step__Call *call = plan->steps[i]->call;
        if (!call)
            continue;
        int64_t scratch = call->has_scratch ? scalar(machine, call->scratch) : 0;
        g_string_append_printf(script, "\n%s %zu %" PRId64 " %zu %zu",
                               plan->kernels[call->kernel]->symbol, i, scalar(machine, call->items),
                               machine->ends[plan->n_buffers] - scratch,
                               call->n_reads + call->n_writes);
        append_tensors(machine, script, call->reads, call->n_reads);
        append_tensors(machine, script, call->writes, call->n_writes);
        g_string_append_printf(script, " %zu", call->n_scalars);
        for (size_t j = 0; j < call->n_scalars; j++)
            g_string_append_printf(script, " %" PRId64, scalar(machine, call->scalars[j]));
    }
    assert_true(g_file_set_contents(path_in(machine, "script"), script->str, -1, NULL));
}

/* Returns what it prints. */
static const char *run_command(struct machine *machine, GStrvBuilder *command)
{
    g_auto(GStrv) argv = g_strv_builder_end(command);
    char *out = NULL;
    g_autofree char *errors = NULL;
    int status = -1;
    g_spawn_sync(NULL, argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &out, &errors, &status, NULL);
    if (status != 0)
        fail_msg("%s ended with status %#x in %s: %s%s", argv[0], status, machine->directory,
                 out ? out : "", errors ? errors : "");
    return arena_own(machine->trial->graph->arena, out, g_free);
}

static void build(struct machine *machine, const struct toolchain *toolchain)
{
    const struct target *target = target_find(toolchain->target, NULL);
    const char *compiler = getenv("COMPILED_TEST_CC");
    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    g_strv_builder_add(command, compiler && !toolchain->emulator ? compiler : toolchain->compiler);
    g_strv_builder_addv(command, (const char **)target->compile_flags);
#ifdef __SANITIZE_ADDRESS__
    /* No page guards the arrays on a kernel's stack. */
    if (!toolchain->emulator)
        g_strv_builder_add_many(command, "-fsanitize=address", "-Og", NULL);
#endif
    g_strv_builder_add_many(command, "-rdynamic", "-o", path_in(machine, "replay"),
                            "tests/data/replay.c", NULL);
    for (size_t i = 0; i < machine->plan->n_units; i++) {
        const char *path = path_in(machine, arena_printf(machine->trial->graph->arena, "%zu.c", i));
        assert_true(g_file_set_contents(path, machine->plan->units[i], -1, NULL));
        g_strv_builder_add(command, path);
    }
    if (toolchain->emulator)
        g_strv_builder_add_many(command, "tests/data/sleef_neon.c", "-lm", NULL);
    else
        g_strv_builder_addv(command, (const char **)target->link_flags);
    run_command(machine, command);
}

static const char *run_calls(struct machine *machine, const struct toolchain *toolchain)
{
    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    if (toolchain->emulator)
        g_strv_builder_add_many(command, toolchain->emulator, "-L", "/usr/aarch64-linux-gnu", NULL);
    g_strv_builder_add_many(command, path_in(machine, "replay"), path_in(machine, "image"),
                            path_in(machine, "script"), NULL);
    char *fault;
    size_t step = strtoul(run_command(machine, command), &fault, 10);
    if (!*fault)
        return NULL;
    const Pb__Kernel *kernel = machine->plan->kernels[machine->plan->steps[step]->call->kernel];
    return kernel->faults[strtoul(fault, NULL, 10) - 1]->message;
}

static void clean_up(struct machine *machine)
{
    for (size_t i = 0; i <= machine->plan->n_buffers; i++)
        for (size_t j = 1; j <= FENCE; j++)
            if (machine->image[machine->starts[i] - j] != FENCE_BYTE)
                fail_msg("a kernel in %s wrote before buffer %zu", machine->directory, i);
    munmap(machine->image, machine->size);
    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    g_strv_builder_add_many(command, "rm", "-r", machine->directory, NULL);
    run_command(machine, command);
}

struct replay trial_run(struct trial *trial, const struct toolchain *toolchain)
{
    const Pb__Plan *plan = trial_plan(trial, toolchain->target);
    g_autofree char *directory = g_dir_make_tmp("compiled-replay-XXXXXX", NULL);
    struct machine machine = { trial, plan, .directory = directory };
    bind_symbols(&machine);
    lay_out(&machine);
    for (size_t i = 0; i < plan->n_inputs; i++)
        write_tensor(&machine, tensor_of(&machine, plan->inputs[i]),
                     trial_values(trial, port_value(trial->program->inputs, i)));
    write_script(&machine);
    build(&machine, toolchain);

    struct replay replay = { .fault = run_calls(&machine, toolchain) };
    replay.inputs = read_tensors(&machine, plan->inputs, plan->n_inputs);
    replay.outputs = read_tensors(&machine, plan->outputs, plan->n_outputs);
    clean_up(&machine);
    return replay;
}

static const struct prim *final_value(const struct program *program, const struct prim *input)
{
    for (size_t id = 0; id < program->prims->len; id++) {
        const struct prim *prim = program->prims->pdata[id];
        if (prim->kind == PRIM_WRITE_BACK && prim->operands[0]->layout.base == input)
            return prim->whole;
    }
    return input;
}

static void compare(struct trial *trial, const char *what, size_t which, const struct prim *value,
                    const number *actual)
{
    const number *expected = trial_values(trial, value);
    for (size_t i = 0; i < trial_count(trial, prim_shape(value)); i++) {
        if (actual[i] == expected[i] || (isnan(actual[i]) && isnan(expected[i])))
            continue;
        g_autofree char *text = program_text(trial->program);
        puts(text);
        fail_msg("%s %zu (%%%u), element %zu: %Lg, not %Lg", what, which, value->id, i, actual[i],
                 expected[i]);
    }
}

void trial_check(struct trial *trial, const struct toolchain *toolchain)
{
    const struct program *program = trial->program;
    struct replay replay = trial_run(trial, toolchain);
    if (replay.fault)
        fail_msg("%s: %s", toolchain->target, replay.fault);
    for (size_t i = 0; i < program->outputs->len; i++)
        compare(trial, "output", i, port_value(program->outputs, i), replay.outputs[i]);
    for (size_t i = 0; i < program->inputs->len; i++)
        compare(trial, "input", i, final_value(program, port_value(program->inputs, i)),
                replay.inputs[i]);
}
