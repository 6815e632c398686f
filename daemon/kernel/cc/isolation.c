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

static bool uses_word(const struct unit *unit, const char *word)
{
    FOR_EACH_TOKEN (token, unit->source->tokens) {
        if (token_is(token, word))
            return true;
    }
    return false;
}

/* A variable that is no one job's would be shared here, and private in a lone build. */
static bool keeps_state_apart(GArray *members, const GArray *symbols)
{
    bool apart = true;
    for (size_t i = 0; i < symbols->len; i++) {
        const struct module_symbol *symbol = &g_array_index(symbols, struct module_symbol, i);
        if (!symbol->is_state || strstr(symbol->name, MARK_PREFIX) ||
            STARTS_WITH_ONE_OF(symbol->name, "completed.", "DW.ref.", "_ZStL8__ioinit", "_DYNAMIC",
                               "_GLOBAL_OFFSET_TABLE_"))
            continue;
        apart = false;
        g_autofree char *word = g_strndup(symbol->name, strcspn(symbol->name, "."));
        FOR_EACH_MEMBER (member, members) {
            member->suspected |= uses_word(member->unit, word);
        }
    }
    return apart;
}

static bool runs_only_the_prelude_at_load(ProtobufCBinaryData module, const GArray *symbols)
{
    size_t expected = RUNTIME_INITIALIZERS;
    for (size_t i = 0; i < symbols->len; i++) {
        const char *name = g_array_index(symbols, struct module_symbol, i).name;
        if (g_str_has_prefix(name, "_GLOBAL__sub_I_"))
            expected = RUNTIME_INITIALIZERS + 1;
    }
    return module_count_initializers(module) <= expected;
}

bool isolation_holds(GArray *members, ProtobufCBinaryData module, const GArray *symbols)
{
    return keeps_state_apart(members, symbols) && runs_only_the_prelude_at_load(module, symbols);
}
