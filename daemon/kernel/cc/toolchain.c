#include "daemon/kernel/cc/toolchain.h"

#include "daemon/cache/context.h"
#include "shared/scope.h"

/* What gcc, clang, binutils and the dynamic loader read, and which can change a module. */
static const char *const steering_variables[] = {
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "GCC_ROOT",
    "BINUTILS_ROOT",
    "GCC_COMPARE_DEBUG",
    "DEPENDENCIES_OUTPUT",
    "SUNPRO_DEPENDENCIES",
    "CCC_OVERRIDE_OPTIONS",
    "CLANG_NO_DEFAULT_CONFIG",
    "CC_PRINT_OPTIONS",
    "CC_PRINT_HEADERS",
    "CC_LOG_DIAGNOSTICS",
    "RC_DEBUG_OPTIONS",
    "SDKROOT",
    "GNUTARGET",
    "LDEMULATION",
    "LD_RUN_PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LD_AUDIT",
};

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
    for (size_t i = 0; i < COUNT_OF(steering_variables); i++) {
        const char *value = context_variable(context, steering_variables[i]);
        if (!value)
            continue;
        g_autofree char *name = g_strconcat("variable ", steering_variables[i], NULL);
        key_add_string(key, name, value);
    }
    return true;
}
