#include "daemon/kernel/cc/batch_text.h"

#include "shared/io.h"

/* A name that the prelude has too would be overloaded or redeclared in a lone build, but hidden in
 * a batch. These lines make it an error instead. They follow all the members, which therefore
 * cannot use a neighbour's name. */
static void append_probes(GString *text, const struct member *member, GHashTable *probed)
{
    const struct outline *outline = member->unit->outline;
    text_append_line_marker(text, member->mark);
    for (size_t i = 0; i < outline->names->len; i++) {
        char *name = outline->names->pdata[i];
        if (!g_hash_table_add(probed, name))
            continue;
        g_string_append_printf(
            text, "#ifdef %1$s\n#error\n#endif\ntypedef struct compiled_probe %1$s;\n", name);
        if (!unit_is_cxx(member->unit))
            g_string_append_printf(text, "enum %1$s { compiled_probe_of_%1$s };\n", name);
    }
    if (!unit_is_cxx(member->unit))
        return;

    /* Here a name is ambiguous if a namespace that the prelude or the member uses has it too. */
    g_string_append_printf(text, "namespace %sprobes {\n", member->mark);
    for (size_t i = 0; i < outline->namespaces->len; i++)
        g_string_append_printf(text, "using namespace %s;\n",
                               (char *)outline->namespaces->pdata[i]);
    for (size_t i = 0; i < outline->names->len; i++)
        g_string_append_printf(text, "typedef %1$s compiled_probe_of_%1$s;\n",
                               (char *)outline->names->pdata[i]);
    g_string_append(text, "}\n");
}

/* Only the compiler knows whether its target has fused multiply-add, which gcc then forms across
 * statements by default. */
static void append_rounding_probe(GString *text, const struct unit *unit)
{
    g_string_append(text, "#if defined __FAST_MATH__ || defined __ASSOCIATIVE_MATH__");
    if (!unit->flags.names_contraction)
        g_string_append(text, " || (defined __FP_FAST_FMAF && !defined __clang__)");
    g_string_append(text, "\nvoid " FREE_ROUNDING_SIGN "(void);\nvoid " FREE_ROUNDING_SIGN
                          "(void) {}\n#endif\n");
}

/* A macro of the prelude may hold a _Pragma, whose effect could outlast the body that uses it. Only
 * a system header may redefine that without a warning. */
static bool append_pragma_trap(GString *text, const char *directory, struct error *err)
{
    static const char trap[] =
        "#pragma GCC system_header\n#undef _Pragma\n#define _Pragma(text) compiled_pragma\n";
    g_autofree char *path = g_build_filename(directory, "pragma-trap.h", NULL);
    g_string_append_printf(text, "#include \"%s\"\n", path);
    return io_replace_file(path, trap, strlen(trap), 0600, err);
}

/* Without `extern "C"`, an entry keeps its name for __func__ and gets a symbol of its own. */
static void append_body(GString *text, const struct unit *unit)
{
    const GString *body = unit->source->body;
    text_append_line_marker(text, unit->spec->path);
    size_t start = text->len;
    g_string_append_len(text, body->str, (gssize)body->len);
    g_string_append_c(text, '\n');
    for (size_t i = 0; i < unit->outline->linkage->len; i++) {
        const struct token *token = &g_array_index(unit->outline->linkage, struct token, i);
        memset(text->str + start + (token->start - body->str), ' ', token->length);
    }
}

static void append_pragmas(GString *text, const char *pragma, const GPtrArray *names)
{
    for (size_t i = 0; i < names->len; i++)
        g_string_append_printf(text, "#pragma %s(\"%s\")\n", pragma, (char *)names->pdata[i]);
}

static void append_renaming(GString *text, const struct member *member, const char *name)
{
    g_string_append_printf(text, "#undef %1$s\n#define %1$s %2$s%1$s\n", name, member->mark);
}

static void append_member(GString *text, const struct member *member)
{
    const struct unit *unit = member->unit;
    const GPtrArray *names = unit->outline->names;
    append_pragmas(text, "push_macro", unit->outline->macros);

    text_append_line_marker(text, member->mark);
    g_string_append(text, "#undef compiled_pragma\n#define compiled_pragma @\n");

    /* A macro of the prelude that would show a changed name now draws an error. */
    append_renaming(text, member, "__PRETTY_FUNCTION__");
    if (unit_is_cxx(unit)) {
        g_string_append_printf(text, "namespace %s {\n", member->mark);
        append_body(text, unit);
        g_string_append(text, "}\n");
    } else {
        append_renaming(text, member, "__func__");
        append_renaming(text, member, "__FUNCTION__");
        append_pragmas(text, "push_macro", names);
        for (size_t i = 0; i < names->len; i++)
            append_renaming(text, member, names->pdata[i]);
        append_body(text, unit);
        append_pragmas(text, "pop_macro", names);
    }
    append_pragmas(text, "pop_macro", unit->outline->macros);
}

char *batch_text(const GArray *members, const char *directory, struct error *err)
{
    const struct unit *first = g_array_index(members, struct member, 0).unit;
    g_autoptr(GString) text = g_string_new(first->prelude ? "" : first->source->prelude->str);
    append_rounding_probe(text, first);
    if (!append_pragma_trap(text, directory, err))
        return NULL;
    g_autoptr(GHashTable) probed = g_hash_table_new(g_str_hash, g_str_equal);

    /* A macro of the prelude may use __COUNTER__, which would count a neighbour's uses too. */
    g_string_append(text, "enum { compiled_counter = __COUNTER__ };\n");
    FOR_EACH_MEMBER (member, members)
        append_member(text, member);
    FOR_EACH_MEMBER (member, members)
        append_probes(text, member, probed);
    text_append_line_marker(text, "compiled_batch");
    g_string_append(
        text, "typedef char compiled_uncounted[__COUNTER__ == compiled_counter + 1 ? 1 : -1];\n");
    return g_string_free(g_steal_pointer(&text), false);
}
