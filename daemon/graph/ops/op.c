#include "daemon/graph/ops/op.h"

#include <string.h>

#include "daemon/graph/ops/formula.h"
#include "shared/scope.h"

static enum parameter_kind kind_of_type(const char *type)
{
    static const struct {
        const char *prefix;
        enum parameter_kind kind;
    } kinds[] = {
        { "Tensor", PARAMETER_TENSOR }, { "ScalarType", PARAMETER_DTYPE },
        { "Scalar", PARAMETER_SCALAR }, { "int", PARAMETER_INT },
        { "SymInt", PARAMETER_INT },    { "float", PARAMETER_FLOAT },
        { "bool", PARAMETER_BOOL },     { "Any", PARAMETER_ANY },
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (g_str_has_prefix(type, kinds[i].prefix))
            return kinds[i].kind;
    }
    return PARAMETER_TEXT;
}

/* Reads "Tensor?[] indices=None", which ends at `end`. */
static struct op_parameter parse_parameter(struct arena *arena, const char *text, const char *end)
{
    const char *name_end = memchr(text, '=', end - text);
    const char *default_value = name_end ? name_end + 1 : NULL;
    name_end = name_end ? name_end : end;
    const char *space = memrchr(text, ' ', name_end - text);
    const char *type = arena_strndup(arena, text, space - text);
    const char *bracket = strchr(type, '[');

    return (struct op_parameter){
        .name = arena_strndup(arena, space + 1, name_end - space - 1),
        .type = type,
        .default_value = default_value ? formula_parse_expr(arena, &default_value) : NULL,
        .kind = kind_of_type(type),
        .list = bracket != NULL,
        .repeat = bracket ? strtoul(bracket + 1, NULL, 10) : 0,
        .optional = space[-1] == '?',
        .optional_items = bracket && bracket[-1] == '?',
        .written = strchr(type, '!') != NULL,
    };
}

static void parse_parameters(struct arena *arena, struct op *op, const char *text, const char *end)
{
    struct op_parameter parameters[OP_MAX_PARAMETERS];
    size_t count = 0;
    bool keyword_only = false;
    op->any_arguments = g_str_has_prefix(text, "...");
    while (!op->any_arguments && text < end) {
        const char *comma = memmem(text, end - text, ", ", strlen(", "));
        comma = comma ? comma : end;
        if (*text == '*') {
            keyword_only = true;
        } else {
            parameters[count] = parse_parameter(arena, text, comma);
            parameters[count++].keyword_only = keyword_only;
        }
        text = comma + strlen(", ");
    }
    op->parameter_count = count;
    op->parameters = arena_copy(arena, parameters, count * sizeof *parameters);
    for (size_t i = 0; i < count; i++) {
        bool viewed = strchr(parameters[i].type, '(') && !parameters[i].written;
        op->view |= viewed && i == 0 && !parameters[i].list;
        op->views_items |= viewed && parameters[i].list;
    }
}

/* `name` is what formulas call the op by. */
static void add_op(struct op_index *index, struct op *op, const char *name)
{
    g_ptr_array_add(index->ops, op);
    if (!op->helper)
        g_hash_table_insert(index->by_target, (char *)op->target, op);

    struct op *last = g_hash_table_lookup(index->by_name, name);
    if (!last) {
        g_hash_table_insert(index->by_name, (char *)name, op);
        return;
    }
    while (last->next_overload)
        last = (struct op *)last->next_overload;
    last->next_overload = op;
}

static struct op *add_twin(struct op_index *index, const struct op *op, const char *name,
                           const char *overload)
{
    struct op *twin = arena_copy(index->arena, op, sizeof *op);
    twin->target = arena_printf(index->arena, "aten.%s.%s", name, overload);
    twin->next_overload = NULL;
    twin->twin = true;
    add_op(index, twin, name);
    return twin;
}

static void add_twins(struct op_index *index, const struct op *op, const char *name,
                      const char *overload)
{
    if (op->parameter_count == 0 || op->parameters[0].kind != PARAMETER_TENSOR ||
        op->parameters[0].list)
        return;

    const char *in_place = g_str_has_prefix(name, "__")
                               ? arena_printf(index->arena, "__i%s", name + strlen("__"))
                               : arena_printf(index->arena, "%s_", name);
    add_twin(index, op, in_place, overload)->functional = op;
    if (op->view)
        add_twin(index, op, arena_printf(index->arena, "%s_copy", name), overload)->view = false;
}

static bool is_python_module(const char *space)
{
    return !strcmp(space, "operator") || !strcmp(space, "math") || !strcmp(space, "torch") ||
           !strcmp(space, "builtins");
}

/* Reads "space::name.overload(parameters)", which ends at `end`. */
static void add_schema(struct op_index *index, const struct op *row, const char *text,
                       const char *end)
{
    struct arena *arena = index->arena;
    const char *open = strchr(text, '(');
    char *name = arena_strndup(arena, text, open - text);
    const char *space = "aten", *overload = "default";
    char *mark = strchr(name, '.');
    if (mark) {
        *mark = '\0';
        overload = mark + 1;
    }
    mark = strstr(name, "::");
    if (mark) {
        *mark = '\0';
        space = name;
        name = mark + strlen("::");
    }

    struct op *op = arena_copy(arena, row, sizeof *row);
    parse_parameters(arena, op, open + 1, end - 1);
    op->helper = !strcmp(space, "helper");
    bool is_aten = !strcmp(space, "aten");
    if (!is_aten && !op->helper)
        name = arena_printf(arena, "%s.%s", space, name);
    if (op->helper || is_python_module(space))
        op->target = name;
    else
        op->target = arena_printf(arena, "%s%s.%s", is_aten ? "aten." : "", name, overload);
    add_op(index, op, name);
    if (is_aten)
        add_twins(index, op, name, overload);
}

static void add_row(struct op_index *index, const struct op_def *def)
{
    const struct op row = {
        .def = def,
        .formula = formula_parse(index->arena, def->formula),
        .if_complex = formula_parse(index->arena, def->if_complex),
        .types = formula_parse(index->arena, def->types),
        .gradient = formula_parse(index->arena, def->gradient),
    };
    for (const char *text = def->schemas; *text;) {
        const char *end = strchrnul(text, ';');
        add_schema(index, &row, text, end);
        text = *end ? end + strlen("; ") : end;
    }
}

const struct op_index *op_index_new(const struct op_def *const *families, size_t count)
{
    struct arena *arena = arena_new();
    struct op_index *index = ARENA_NEW(arena, struct op_index, 1);
    *index = (struct op_index){
        .arena = arena,
        .ops = arena_list(arena),
        .by_target = arena_table(arena, g_str_hash, g_str_equal),
        .by_name = arena_table(arena, g_str_hash, g_str_equal),
    };
    for (size_t i = 0; i < count; i++) {
        for (const struct op_def *def = families[i]; def->schemas; def++)
            add_row(index, def);
    }
    return index;
}

const struct op *op_by_target(const struct op_index *index, const char *target)
{
    return g_hash_table_lookup(index->by_target, target);
}

const struct op *op_by_name(const struct op_index *index, const char *name)
{
    return g_hash_table_lookup(index->by_name, name);
}

int op_parameter_index(const struct op *op, const char *name)
{
    for (size_t i = 0; i < op->parameter_count; i++) {
        if (op->parameters[i].name[0] == name[0] && !strcmp(op->parameters[i].name, name))
            return i;
    }
    return -1;
}

bool op_row_has_parameter(const struct op *op, const char *name)
{
    size_t length = strlen(name);
    const char *schemas = op->def->schemas;
    for (const char *at = strstr(schemas + 1, name); at; at = strstr(at + 1, name)) {
        if (at[-1] == ' ' && at[length] && strchr(",)=", at[length]))
            return true;
    }
    return false;
}
