#include "client/run/keywords.h"

#include <stdio.h>
#include <string.h>

#include "client/run/once.h"
#include "shared/memory.h"

static int compare_names(const void *left, const void *right)
{
    const struct port *const *a = left, *const *b = right;
    return strcmp((*a)->name, (*b)->name);
}

bool keywords_index(compiled_program *program)
{
    const struct ports *inputs = &program->inputs;
    const struct port **sorted = calloc(inputs->count + 1, sizeof(struct port *));
    if (!sorted)
        return false;
    for (size_t i = 0; i < inputs->count; i++)
        sorted[i] = &inputs->items[i];
    qsort(sorted, inputs->count, sizeof(struct port *), compare_names);
    program->inputs_by_name = sorted;
    return true;
}

bool keywords_need_ordering(const compiled_program *program, const compiled_value *values,
                            size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = values[i].keyword;
        if (name &&
            (count != program->inputs.count || strcmp(name, program->inputs.items[i].name) != 0))
            return true;
    }
    return false;
}

static bool report_unknown(const struct ports *inputs, const char *name, struct error *err)
{
    char names[ERROR_MESSAGE_SIZE] = "none";
    for (size_t i = 0, used = 0; i < inputs->count && used < sizeof names; i++)
        used += snprintf(names + used, sizeof names - used, "%s%s", i > 0 ? ", " : "",
                         inputs->items[i].name);
    return error_set(err, ERR_USAGE, "there is no input %s; the graph has: %s", name, names);
}

static bool find_position(const compiled_program *program, const char *name, size_t *position,
                          struct error *err)
{
    const struct ports *inputs = &program->inputs;
    if (!name)
        return *position < inputs->count ||
               error_set(err, ERR_USAGE, "the graph has only %zu inputs", inputs->count);
    const struct port *wanted = &(struct port){ .name = (char *)name };
    const struct port **found = bsearch(&wanted, program->inputs_by_name, inputs->count,
                                        sizeof(struct port *), compare_names);
    if (!found)
        return report_unknown(inputs, name, err);
    *position = *found - inputs->items;
    return true;
}

/* Each value that is placed gets its name, which is how a repeated or missing one shows. */
compiled_value *keywords_order(const compiled_program *program, const compiled_value *values,
                               size_t count, struct error *err)
{
    const struct ports *inputs = &program->inputs;
    AUTO_FREE compiled_value *ordered = calloc(inputs->count + 1, sizeof *ordered);
    if (!allocated(ordered, err))
        return NULL;
    for (size_t i = 0; i < count; i++) {
        size_t position = i;
        if (!find_position(program, values[i].keyword, &position, err))
            return NULL;
        if (ordered[position].keyword) {
            error_set(err, ERR_USAGE, "input %s is given twice", ordered[position].keyword);
            return NULL;
        }
        ordered[position] = values[i];
        ordered[position].keyword = inputs->items[position].name;
    }
    for (size_t i = 0; i < inputs->count; i++) {
        if (!ordered[i].keyword && input_is_needed(program, i, once_is_done(program))) {
            error_set(err, ERR_USAGE, "input %s is missing", inputs->items[i].name);
            return NULL;
        }
    }
    return TAKE(ordered);
}
