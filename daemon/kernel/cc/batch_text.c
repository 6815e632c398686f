#include "daemon/kernel/cc/batch_text.h"

#define PUSH_MACRO "#pragma push_macro(\"%s\")\n"
#define POP_MACRO "#pragma pop_macro(\"%s\")\n"

static void append_for_each(GString *text, const char *format, const GPtrArray *names)
{
    for (size_t i = 0; i < names->len; i++)
        g_string_append_printf(text, format, (char *)names->pdata[i]);
}

/* The macros that it defines end with it. */
static void append_body(GString *text, const struct unit *unit)
{
    append_for_each(text, PUSH_MACRO, unit->outline->macros);
    text_append_line_marker(text, unit->spec->path);
    g_string_append_c(g_string_append(text, unit->source->body->str), '\n');
    append_for_each(text, POP_MACRO, unit->outline->macros);
}

static void append_marked_body(GString *text, const struct member *member)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    g_ptr_array_extend(names, member->unit->outline->names, NULL, NULL);
    g_ptr_array_add(names, "__func__");
    g_autofree char *renaming = g_strdup_printf("#define %%1$s %s%%1$s\n", member->mark);
    text_append_line_marker(text, member->mark);
    append_for_each(text, PUSH_MACRO, names);
    append_for_each(text, renaming, names);
    append_body(text, member->unit);
    append_for_each(text, POP_MACRO, names);
}

/* Gives __func__ its own text again in the body's functions and lambdas. The compiler folds the
 * comparisons. Anywhere else it might hold the mark, so it calls a function that nothing defines.
 */
static void append_function_names(GString *text, const struct member *member)
{
    const GPtrArray *functions = member->unit->outline->functions;
    g_string_append_printf(text, "const char *%1$s_unknown(void);\n#define %1$s_name (",
                           member->mark);
    for (size_t i = 0; i < functions->len; i++)
        g_string_append_printf(text, "!__builtin_strcmp(__func__, \"%1$s%2$s\") ? \"%2$s\" : ",
                               member->mark, (char *)functions->pdata[i]);
    g_string_append_printf(
        text,
        "!__builtin_strcmp(__func__, \"operator()\") ? __func__ : %1$s_unknown())\n"
        "#define %1$s__func__ "
        "(*(const char(*)[__builtin_strlen(%1$s_name) + 1])%1$s_name)\n",
        member->mark);
}

/* Each job has its own declaration of a library's function, under the library's symbol. */
static void append_import_symbols(GString *text, const struct member *member)
{
    g_autofree char *format =
        g_strdup_printf("#pragma redefine_extname %s%%1$s %%1$s\n", member->mark);
    append_for_each(text, format, member->unit->outline->imports);
}

/* A C function that is called undeclared would take its type from a neighbour's local declaration.
 * These lines come before any, and fail unless the prelude declares each. */
static void append_callee_probes(GString *text, const struct member *member)
{
    GHashTableIter callees;
    void *name;
    text_append_line_marker(text, member->mark);
    for (g_hash_table_iter_init(&callees, member->usage.callees);
         g_hash_table_iter_next(&callees, &name, NULL);)
        g_string_append_printf(text, "typedef __typeof__(%1$s) *%2$s_%1$s;\n", (char *)name,
                               member->mark);
}

/* Only the compiler knows whether it keeps to IEEE 754 under a wrapper's flags, and whether its
 * target has x87's excess precision, or fused multiply-add, which gcc then forms across statements
 * by default. */
static void append_rounding_probe(GString *text, const struct unit *unit)
{
    g_string_append(text, "#if !(defined __clang__ || (defined __GCC_IEC_559 && __GCC_IEC_559)) || "
                          "defined __FAST_MATH__ || __FINITE_MATH_ONLY__ || "
                          "__FLT_EVAL_METHOD__ < 0 || __FLT_EVAL_METHOD__ == 2");
    if (!unit->flags.names_contraction)
        g_string_append(text, " || (defined __FP_FAST_FMAF && !defined __clang__)");
    g_string_append(text, "\nvoid " FREE_ROUNDING_SIGN "(void);\nvoid " FREE_ROUNDING_SIGN
                          "(void) {}\n#endif\n");
}

char *batch_text(const GArray *members, const char *prelude)
{
    const struct unit *first = g_array_index(members, struct member, 0).unit;
    GString *text = g_string_new(prelude);

    /* A syntax error if the prelude ends within a declaration, which each body would complete. */
    g_string_append(text, unit_is_cxx(first) ? "namespace {}\n"
                                             : "__extension__ _Static_assert(1, \"\");\n");
    append_rounding_probe(text, first);
    FOR_EACH_MEMBER (member, members) {
        if (!unit_is_cxx(first))
            append_callee_probes(text, member);
    }
    FOR_EACH_MEMBER (member, members) {
        text_append_line_marker(text, member->mark);
        append_function_names(text, member);
        append_import_symbols(text, member);
        append_marked_body(text, member);
    }
    return g_string_free(text, false);
}

/* _Pragma and __COUNTER__ would change the preprocessor's state for the next body unseen, so each
 * becomes an error that names the mark. A name that a macro or a builtin has is not the body's
 * alone, and puts MARK_PREFIX into the section that should have none. */
static void append_refusals(GString *text, const struct member *member)
{
    text_append_line_marker(text, member->mark);
    g_string_append_printf(
        text, REFUSE_MACRO("_Pragma", "%1$s") REFUSE_MACRO("__COUNTER__", "%1$s"), member->mark);
    append_for_each(text, "#if defined %1$s || __has_builtin(%1$s)\n" MARK_PREFIX "\n#endif\n",
                    member->unit->outline->names);
}

char *batch_trial_text(const GArray *members, const char *prelude)
{
    GString *text = g_string_new(prelude);
    FOR_EACH_MEMBER (member, members) {
        g_string_append(text, TRIAL_BOUNDARY "\n");
        append_refusals(text, member);
        append_body(text, member->unit);
        g_string_append(text, TRIAL_BOUNDARY "\n");
        append_marked_body(text, member);
    }
    return g_string_free(text, false);
}
