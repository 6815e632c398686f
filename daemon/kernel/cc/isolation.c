#include "daemon/kernel/cc/isolation.h"

#include "daemon/kernel/common/words.h"

/* Every shared object has one function of the C run time to start it, and one to end it. */
enum {
    RUNTIME_INITIALIZERS = 2
};

char *isolation_link_flag(const GArray *members)
{
    GString *flag = g_string_new("-Wl,-z,defs");
    g_autoptr(GHashTable) traced = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH_MEMBER (member, members) {
        const GPtrArray *names = member->unit->outline->names;
        for (size_t i = 0; i < names->len; i++) {
            if (!outline_imports(member->unit->outline, names->pdata[i]) &&
                g_hash_table_add(traced, names->pdata[i]))
                g_string_append_printf(flag, ",-y,%s", (char *)names->pdata[i]);
        }
    }
    return g_string_free(flag, false);
}

bool isolation_link_names(const struct member *member, const char *printed)
{
    const GPtrArray *names = member->unit->outline->names;
    for (size_t i = 0; i < names->len; i++) {
        g_autofree char *ending = g_strconcat(" ", names->pdata[i], "\n", NULL);
        if (!outline_imports(member->unit->outline, names->pdata[i]) && strstr(printed, ending))
            return true;
    }
    return false;
}

static bool uses_any(const struct unit *unit, GHashTable *words)
{
    FOR_EACH_TOKEN (token, unit->source->tokens) {
        g_autofree char *text = token_text(token);
        if (g_hash_table_contains(words, text))
            return true;
    }
    return false;
}

/* A variable that is no one job's would be shared here, and private in a lone build. */
static bool keeps_state_apart(GArray *members, const GArray *symbols)
{
    g_autoptr(GHashTable) shared = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < symbols->len; i++) {
        const struct module_symbol *symbol = &g_array_index(symbols, struct module_symbol, i);
        if (!symbol->is_state || strstr(symbol->name, MARK_PREFIX) ||
            STARTS_WITH_ONE_OF(symbol->name, "completed.", "DW.ref.", "_ZStL8__ioinit", "_DYNAMIC",
                               "_GLOBAL_OFFSET_TABLE_"))
            continue;
        g_hash_table_add(shared, g_strndup(symbol->name, strcspn(symbol->name, ".")));
    }
    if (g_hash_table_size(shared) == 0)
        return true;
    FOR_EACH_MEMBER (member, members) {
        member->suspected |= uses_any(member->unit, shared);
    }
    return false;
}

static bool has_only_usual_initializers(ProtobufCBinaryData module, const GArray *symbols)
{
    size_t expected = RUNTIME_INITIALIZERS;
    for (size_t i = 0; i < symbols->len; i++) {
        const char *name = g_array_index(symbols, struct module_symbol, i).name;
        if (g_str_has_prefix(name, INITIALIZER_PREFIX))
            expected = RUNTIME_INITIALIZERS + 1;
    }
    return module_count_initializers(module) <= expected;
}

static bool runs_no_job_at_load(GArray *members, const struct call_graph *calls)
{
    if (call_graph_loads_no_job(calls, MARK_PREFIX))
        return true;
    FOR_EACH_MEMBER (member, members) {
        member->suspected |= call_graph_uses_guarded_variable(calls, member->mark);
    }
    return false;
}

bool isolation_holds(GArray *members, ProtobufCBinaryData module, const GArray *symbols,
                     const struct call_graph *calls)
{
    return runs_no_job_at_load(members, calls) && keeps_state_apart(members, symbols) &&
           has_only_usual_initializers(module, symbols) && module_is_easy_to_load(module);
}

void isolation_set_apart(const struct member *member, const GArray *symbols, Pb__Product *product)
{
    bool has_state = false;
    for (size_t i = 0; i < symbols->len; i++) {
        const struct module_symbol *symbol = &g_array_index(symbols, struct module_symbol, i);
        has_state |= symbol->is_state && strstr(symbol->name, member->mark);
    }
    if (!has_state)
        return;

    /* The loader ignores what follows the last section. */
    ProtobufCBinaryData *module = &product->module;
    size_t length = strlen(member->mark);
    module->data = g_realloc(module->data, module->len + length);
    memcpy(module->data + module->len, member->mark, length);
    module->len += length;
}
