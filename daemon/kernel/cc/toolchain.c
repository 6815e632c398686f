#include "daemon/kernel/cc/toolchain.h"

#include "daemon/cache/context.h"
#include "daemon/kernel/common/words.h"

/* The watcher sees which variables a build asks for, but not those that the loader and the C
 * library read for themselves. */
static bool is_read_unseen(const char *name)
{
    return g_str_has_prefix(name, "LD_") ||
           IS_ONE_OF(name, "GLIBC_TUNABLES", "GCONV_PATH", "POSIXLY_CORRECT");
}

/* Evidence would do for these. In the key, `compilectl why` can show their values, and jobs that
 * differ in them neither wait for one another nor compete for a key's few entries. */
static bool is_search_path(const char *name)
{
    return IS_ONE_OF(name, "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH",
                     "COMPILER_PATH", "GCC_EXEC_PREFIX", "SDKROOT");
}

static void add_variables(const Pb__Context *context, struct key *key)
{
    g_autoptr(GList) names = NULL;
    g_autoptr(GStringChunk) storage = g_string_chunk_new(256);
    for (size_t i = 0; context && i < context->n_environment; i++) {
        const char *assignment = context->environment[i];
        char *name =
            g_string_chunk_insert_len(storage, assignment, (gssize)strcspn(assignment, "="));
        if (is_read_unseen(name) || is_search_path(name))
            names = g_list_insert_sorted(names, name, (GCompareFunc)strcmp);
    }
    for (const GList *name = names; name; name = name->next) {
        g_autofree char *part = g_strconcat("variable ", name->data, NULL);
        key_add_string(key, part, context_variable(context, name->data));
    }
}

bool spec_is_c(const Pb__KernelSpec *spec)
{
    return spec->language == PB__KERNEL_SPEC__LANGUAGE__C;
}

const char *toolchain_name(const Pb__KernelSpec *spec)
{
    if (spec->compiler && *spec->compiler)
        return spec->compiler;
    return spec_is_c(spec) ? "cc" : "c++";
}

char *toolchain_find(const Pb__KernelSpec *spec, const Pb__Context *context, struct error *err)
{
    const char *name = toolchain_name(spec);
    char *path = context_find_command(context, name);
    if (!path && strchr(name, '/'))
        error_set(err, ERR_INPUT, "the compiler %s is missing or not executable", name);
    else if (!path)
        error_set(err, ERR_INPUT, "no compiler named %s is on PATH; install it or name another",
                  name);
    return path;
}

enum driver toolchain_driver(const Pb__KernelSpec *spec, const Pb__Context *context)
{
    g_autofree char *compiler = toolchain_find(spec, context, NULL);
    return compiler ? driver_of(context, compiler) : DRIVER_OTHER;
}

bool toolchain_add_to_key(const Pb__KernelSpec *spec, const Pb__Context *context, struct key *key,
                          struct error *err)
{
    g_autofree char *compiler = toolchain_find(spec, context, err);
    if (!compiler)
        return false;
    key_add_string(key, "language", spec_is_c(spec) ? "C" : "C++");
    key_add_string(key, "compiler", compiler);
    add_variables(context, key);
    return true;
}
