#include "daemon/graph/prim/print.h"

#include <inttypes.h>

#include "daemon/graph/prim/contract.h"
#include "daemon/graph/prim/routine.h"

static void write_sizes(GString *text, const struct size *const *sizes, size_t count)
{
    g_string_append_c(text, '[');
    for (size_t d = 0; d < count; d++)
        g_string_append_printf(text, "%s%s", d ? ", " : "", size_text(sizes[d]));
    g_string_append_c(text, ']');
}

static void write_operation(GString *text, const struct prim *prim)
{
    static const char *const combines[] = {
        [COMBINE_SUM] = "sum", [COMBINE_LOG_SUM] = "log_sum", [COMBINE_PROD] = "prod",
        [COMBINE_MAX] = "max", [COMBINE_MIN] = "min",         [COMBINE_REPLACE] = "replace",
    };
    const struct prim_def *def = prim_def(prim->kind);
    g_string_append(text, prim->kind == PRIM_SCALAR ? scalar_def(prim->op)->name : def->name);
    if (def->class == CLASS_COMBINING)
        g_string_append_printf(text, " %s", combines[prim->combine]);
    if (prim->call)
        g_string_append_printf(text, " %s", prim->call->target);
    if (prim->routine)
        g_string_append_printf(text, " %s(%" PRId64 ")", routine_name(prim->routine->routine),
                               prim->routine->setting);
    for (size_t i = 0; i < prim->operand_count; i++)
        g_string_append_printf(text, "%s %%%u", i ? "," : "", prim->operands[i]->id);
}

static void write_windows(GString *text, const struct prim *prim)
{
    if (prim->contraction->taps_inside)
        g_string_append(text, " taps inside");
    for (size_t d = 0; d < prim->rank; d++) {
        const struct window *window = &prim->contraction->windows[d];
        if (window->taps)
            g_string_append_printf(text, " window %zu of %s by %s, %s apart, padded %s", d,
                                   size_text(window->taps), size_text(window->stride),
                                   size_text(window->dilation), size_text(window->padding));
    }
}

static void write_parameters(GString *text, const struct prim *prim)
{
    if (prim->kind == PRIM_CONTRACT)
        write_windows(text, prim);
    if (prim->kind == PRIM_CONSTANT && dtype_is_float(prim->dtype))
        g_string_append_printf(text, " %.17g", prim->real);
    else if (prim->kind == PRIM_CONSTANT)
        g_string_append_printf(text, " %" PRId64, prim->integer);
    if (prim->kind == PRIM_IOTA || prim->kind == PRIM_SLICE || prim->kind == PRIM_CONCAT)
        g_string_append_printf(text, " along %zu", prim->dim);
    if (prim->kind == PRIM_WINDOWS)
        g_string_append_printf(text, " along %zu dilated %s", prim->dim, size_text(prim->size));
    else if (prim->size)
        g_string_append_printf(text, " %s%s", prim->step ? "from " : "", size_text(prim->size));
    if (prim->step)
        g_string_append_printf(text, " by %s", size_text(prim->step));
    for (size_t d = 0; prim->kind == PRIM_PERMUTE && d < prim->rank; d++)
        g_string_append_printf(text, "%s %u", d ? "," : " to", prim->order[d]);
    for (size_t d = 0; prim->dims >> d; d++) {
        if (prim->dims >> d & 1)
            g_string_append_printf(text, "%s %zu", prim->dims & ((1U << d) - 1) ? "," : " over", d);
    }
    if (prim->kind == PRIM_STRIDED)
        g_string_append_printf(text, " at %s", size_text(prim->layout.offset));
}

void prim_write(GString *text, const struct prim *prim)
{
    g_string_append_printf(text, "%%%u", prim->id);
    if (!prim_is_effect(prim)) {
        g_string_append_printf(text, ": %s", dtype_def(prim->dtype)->name);
        write_sizes(text, prim->shape, prim->rank);
    }
    if (prim_is_memory(prim) || prim->kind == PRIM_STRIDED)
        write_sizes(text, prim->layout.strides, prim->rank);
    g_string_append(text, " = ");
    write_operation(text, prim);
    write_parameters(text, prim);
}

char *program_text(const struct program *program)
{
    GString *text = g_string_new(NULL);
    for (size_t id = 0; id < program->prims->len; id++) {
        prim_write(text, program->prims->pdata[id]);
        g_string_append_c(text, '\n');
    }
    g_string_append(text, "return");
    for (size_t i = 0; i < program->outputs->len; i++) {
        const struct port *port = &g_array_index(program->outputs, struct port, i);
        g_string_append(text, i ? ", " : " ");
        if (port->value)
            g_string_append_printf(text, "%%%u", port->value->id);
        else
            g_string_append(text, port->size ? size_text(port->size) : "None");
    }
    return g_string_free(g_string_append_c(text, '\n'), false);
}
