#include "daemon/kernel/watch/variables.h"

#include "daemon/kernel/common/words.h"

/* The C library reads these for itself, unseen by the probe. */
#define LOCALE_VARIABLES "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES"

#define WORDING_VARIABLES                                                                       \
    LOCALE_VARIABLES, "GCC_COLORS", "GCC_URLS", "TERM_URLS", "NO_COLOR", "COLLECT_NO_DEMANGLE", \
        "GCC_EXTRA_DIAGNOSTIC_OUTPUT"

bool variable_can_change_module(const char *name)
{
    /* The daemon sets the first two, and what they lead to is evidence by itself. */
    bool is_covered = IS_ONE_OF(name, "PWD", "PATH");

    /* The daemon sets TMPDIR, which outranks the others. */
    bool is_scratch = IS_ONE_OF(name, "TMPDIR", "TMP", "TEMP", "TEMPDIR");

    /* Diagnostics go to a file. */
    bool describes_terminal = IS_ONE_OF(name, "TERM", "COLORTERM", "COLUMNS");

    /* It says how many parts of a link may run at once. */
    bool is_jobserver = IS_ONE_OF(name, "MAKEFLAGS");

    /* Only a time macro uses them, and a build that expands one is not cached. */
    bool is_time = IS_ONE_OF(name, "SOURCE_DATE_EPOCH", "TZ");

    return !is_covered && !is_scratch && !describes_terminal && !is_jobserver && !is_time &&
           !IS_ONE_OF(name, WORDING_VARIABLES);
}

static void witness_each(struct witness *witness, const char *const *names)
{
    for (; *names; names++)
        witness_variable(witness, *names);
}

void variables_witness_wording(struct witness *witness)
{
    witness_each(witness, WORDS(WORDING_VARIABLES, "NLSPATH", "LOCPATH", "OUTPUT_CHARSET"));
}

void variables_witness_locale(struct witness *witness)
{
    witness_each(witness, WORDS(LOCALE_VARIABLES, "LC_COLLATE", "LC_NUMERIC", "LOCPATH"));
}
