#include "daemon/kernel/cc/admission.h"

#include "daemon/kernel/cc/pragmas.h"
#include "daemon/kernel/cc/rounding.h"
#include "daemon/kernel/cc/vocabulary.h"
#include "shared/log.h"

/* Blanks the section's line markers, which are the preprocessor's and not the body's. */
static GArray *tokenize_section(char *section)
{
    for (char *marker = section; (marker = strstr(marker, "\n# "));) {
        marker++;
        memset(marker, ' ', strcspn(marker, "\n"));
    }
    return tokenize(section, strlen(section));
}

static bool is_with_mark(const struct token *marked, const char *mark, const struct token *plain)
{
    size_t length = strlen(mark);
    return marked->length == length + plain->length && memcmp(marked->start, mark, length) == 0 &&
           memcmp(marked->start + length, plain->start, plain->length) == 0;
}

static bool differs_only_by_marks(const GArray *plain, const GArray *marked, const char *mark,
                                  const struct outline *outline)
{
    const struct token *other = (const struct token *)marked->data;
    if (plain->len != marked->len)
        return false;
    FOR_EACH_TOKEN (token, plain) {
        bool is_renamed = outline_declares(outline, token) || token_is(token, "__func__");
        if (!is_with_mark(other++, is_renamed ? mark : "", token))
            return false;
    }
    return true;
}

static bool has_only_new_names(const struct outline *outline, const char *vocabulary)
{
    for (size_t i = 0; i < outline->names->len; i++) {
        if (vocabulary_has(vocabulary, outline->names->pdata[i]))
            return false;
    }
    return true;
}

/* A first mention would declare the tag for the neighbours too. */
static bool has_only_known_tags(const struct outline *outline, const char *vocabulary)
{
    for (size_t i = 0; i < outline->tags->len; i++) {
        const char *tag = outline->tags->pdata[i];
        if (!g_ptr_array_find_with_equal_func(outline->names, tag, g_str_equal, NULL) &&
            !vocabulary_has_tag(vocabulary, tag))
            return false;
    }
    return true;
}

/* The batch's text is written from the outline before expansion. */
static bool has_same_imports(const struct outline *outline, const struct outline *expanded)
{
    for (size_t i = 0; i < expanded->names->len; i++) {
        const char *name = expanded->names->pdata[i];
        if (outline_imports(outline, name) != outline_imports(expanded, name))
            return false;
    }
    return true;
}

/* gcc warns of an unused constant and of indentation only in a file that it was given whole. */
static bool keeps_its_warnings(const struct unit *unit, const struct outline *outline,
                               const GArray *tokens)
{
    return !unit_needs_whole_file(unit) ||
           ((unit_is_cxx(unit) || !outline->has_variables) && subset_has_plain_layout(tokens));
}

/* Null if the member is admitted, and its usage is then set. */
static const char *objection_to(struct member *member, char *as_it_is, char *with_marks,
                                const char *vocabulary)
{
    g_autoptr(GArray) plain = tokenize_section(as_it_is), marked = tokenize_section(with_marks);
    g_autoptr(Outline) outline = plain ? outline_new(plain, unit_is_cxx(member->unit)) : NULL;
    if (!outline || !has_same_imports(member->unit->outline, outline) ||
        !has_only_known_tags(outline, vocabulary))
        return "its declarations are not of the simple kinds";
    if (strstr(as_it_is, MARK_PREFIX) || !has_only_new_names(outline, vocabulary))
        return "the prelude or the compiler has one of its names";
    if (!marked || !differs_only_by_marks(plain, marked, member->mark, outline))
        return "a macro makes or examines one of its names";
    if (!subset_accepts(plain, outline, &member->usage))
        return "it uses a keyword, attribute or extension that may reach beyond it";
    if (!keeps_its_warnings(member->unit, outline, plain))
        return "it could draw a warning that gcc gives only to a whole file";
    member->usage.rounds_freely |=
        rounding_may_reorder(as_it_is) ||
        vocabulary_rounds_freely(vocabulary, !member->unit->flags.names_contraction);
    return NULL;
}

void admission_decide(GArray *members, const char *expanded_trial, const char *vocabulary)
{
    g_auto(GStrv) sections = g_strsplit(expanded_trial, TRIAL_BOUNDARY, -1);
    bool is_whole = g_strv_length(sections) == 1 + 2 * members->len;
    g_autofree char *own = NULL;
    if (is_whole && !vocabulary && pragmas_end_within(sections[0]))
        vocabulary = own =
            vocabulary_of(sections[0], unit_is_cxx(g_array_index(members, struct member, 0).unit));

    for (size_t i = 0; i < members->len; i++) {
        struct member *member = &g_array_index(members, struct member, i);
        const char *objection =
            is_whole && vocabulary
                ? objection_to(member, sections[1 + 2 * i], sections[2 + 2 * i], vocabulary)
                : "its prelude could tell a batch from a lone build";
        member->suspected = objection;
        if (objection)
            log_debug("%s is built alone: %s", unit_name(member->unit), objection);
    }
}
