#include "daemon/kernel/cc/weight.h"

#include "daemon/cache/memo.h"
#include "daemon/kernel/cc/prelude.h"
#include "shared/scope.h"

#define CALLED_TEMPLATE "(\\w+)\\([^()\n]*\\)(?: const)? \\[with .*\n.*: +required from here"

/* What the memo holds for a prelude. */
union warned {
    struct {
        uint32_t cost;
        uint32_t names[7]; /* hashes, the latest first */
    };
    struct digest digest;
};

static struct digest memo_key(const struct unit *unit)
{
    struct digest identity = prelude_identity(unit);
    return digest_of(&identity, sizeof identity);
}

static bool has_name(const union warned *warned, const char *name)
{
    uint32_t hash = g_str_hash(name);
    for (size_t i = 0; i < COUNT_OF(warned->names); i++) {
        if (warned->names[i] == hash)
            return true;
    }
    return false;
}

uint32_t weight_of(const struct unit *unit)
{
    const GArray *tokens = unit->source->tokens;
    if (!unit_is_cxx(unit))
        return tokens->len;
    struct digest key = memo_key(unit);
    union warned warned;
    if (!memo_find(MEMO_PRELUDE, &key, &warned.digest))
        return tokens->len;
    FOR_EACH_TOKEN (token, tokens) {
        g_autofree char *word = token->kind == TOKEN_WORD ? token_text(token) : NULL;
        if (word && has_name(&warned, word))
            return tokens->len + warned.cost;
    }
    return tokens->len;
}

void weight_note_second_reading(const struct unit *unit, const char *warnings, uint32_t cost)
{
    struct digest key = memo_key(unit);
    union warned warned;
    if (!memo_find(MEMO_PRELUDE, &key, &warned.digest))
        memset(&warned, 0, sizeof warned);
    warned.cost = cost;

    g_autoptr(GRegex) regex = g_regex_new(CALLED_TEMPLATE, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(regex, warnings, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *name = g_match_info_fetch(match, 1);
        if (has_name(&warned, name))
            continue;
        memmove(warned.names + 1, warned.names, sizeof warned.names - sizeof *warned.names);
        warned.names[0] = g_str_hash(name);
    }
    memo_store(MEMO_PRELUDE, &key, &warned.digest);
}
