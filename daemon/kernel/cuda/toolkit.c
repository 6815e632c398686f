#include "daemon/kernel/cuda/toolkit.h"

#include <glob.h>

#include "daemon/cache/context.h"
#include "shared/scope.h"

#define INSTALL_ADVICE TOOLKIT_ADVICE ", and set CUDA_HOME if it is in an unusual place"

/* The paths under a directory that match a pattern, sorted. The directory is no pattern. */
static GPtrArray *find_under(const char *directory, const char *pattern)
{
    g_autoptr(GString) full = g_string_new(NULL);
    for (const char *c = directory; *c; c++)
        g_string_append_printf(full, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    g_string_append_printf(full, "/%s", pattern);

    GPtrArray *paths = g_ptr_array_new_with_free_func(free);
    glob_t found;
    bool any = glob(full->str, 0, NULL, &found) == 0;
    for (size_t i = 0; any && i < found.gl_pathc; i++) {
        char *real = realpath(found.gl_pathv[i], NULL);
        if (real && !g_ptr_array_find_with_equal_func(paths, real, g_str_equal, NULL))
            g_ptr_array_add(paths, TAKE(real));
        free(real);
    }
    globfree(&found);
    return paths;
}

/* Where toolkits, distributions and wheels keep their libraries. */
static char *library_under(const Pb__Context *context, const char *root)
{
    static const char *const patterns[] = {
        "libnvrtc.so.[0-9]*",
        "lib64/libnvrtc.so.[0-9]*",
        "lib/libnvrtc.so.[0-9]*",
        "lib/*-linux-gnu/libnvrtc.so.[0-9]*",
        "lib/python3*/site-packages/nvidia/*/lib/libnvrtc.so.[0-9]*",
    };
    if (!root || !*root)
        return NULL;
    g_autofree char *directory = context_path(context, root);
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        g_autoptr(GPtrArray) found = find_under(directory, patterns[i]);
        if (found->len > 0)
            return g_ptr_array_steal_index(found, found->len - 1);
    }
    return NULL;
}

static char *library_of_program(const Pb__Context *context, const char *name)
{
    g_autofree char *command = context_find_command(context, name);
    g_autofree char *path = command ? context_path(context, command) : NULL;
    AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
    g_autofree char *root = real ? g_canonicalize_filename("../..", real) : NULL;
    return library_under(context, root);
}

static char *chosen_library(const Pb__Context *context, const char *choice)
{
    g_autofree char *path = context_path(context, choice);
    g_autofree char *name = g_path_get_basename(choice);
    if (g_file_test(path, G_FILE_TEST_IS_DIR))
        return library_under(context, choice);
    if (strstr(name, ".so"))
        return realpath(path, NULL);
    return g_str_has_prefix(name, "nvcc") ? library_of_program(context, choice) : NULL;
}

static char *usual_library(const Pb__Context *context)
{
    char *library = library_under(context, context_variable(context, "CUDA_HOME"))
                        ?: library_under(context, context_variable(context, "CUDA_PATH"))
                        ?: library_of_program(context, "nvcc")
                        ?: library_under(context, context_variable(context, "VIRTUAL_ENV"))
                        ?: library_under(context, context_variable(context, "CONDA_PREFIX"));
    g_auto(GStrv) search = g_strsplit(context_variable(context, "LD_LIBRARY_PATH") ?: "", ":", -1);
    for (char **directory = search; !library && *directory; directory++)
        library = library_under(context, *directory);
    return library ?: library_under(context, "/usr/local/cuda") ?: library_under(context, "/usr");
}

/* Each is relative to the library's directory, and counts if it holds one of the landmarks. */
static GPtrArray *find_includes(const char *directory)
{
    static const char *const places[] = {
        "../include", /* a toolkit, or the wheels of CUDA 13 */
        "../include/cccl",
        "../../cuda_runtime/include", /* the wheels of CUDA 12 */
        "../../cuda_cccl/include",
        "../../cuda_nvcc/include",
        "../../include", /* from /usr/lib/ARCHITECTURE */
    };
    static const char *const landmarks[] = { "cuda_fp16.h", "cuda/std", "crt/mma.h" };
    GPtrArray *includes = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        g_autofree char *place = g_canonicalize_filename(places[i], directory);
        for (size_t j = 0; place && j < COUNT_OF(landmarks); j++) {
            g_autofree char *landmark = g_build_filename(place, landmarks[j], NULL);
            if (g_file_test(landmark, G_FILE_TEST_EXISTS))
                g_ptr_array_add(includes, TAKE(place));
        }
    }
    return includes;
}

struct toolkit *toolkit_of_library(const char *library)
{
    g_autofree char *directory = g_path_get_dirname(library);
    struct toolkit *toolkit = g_new(struct toolkit, 1);
    *toolkit = (struct toolkit){
        .library = g_strdup(library),
        .builtins = find_under(directory, "libnvrtc-builtins.so.*"),
        .includes = find_includes(directory),
    };
    return toolkit;
}

struct toolkit *toolkit_find(const char *choice, const Pb__Context *context, struct error *err)
{
    AUTO_FREE char *library = choice ? chosen_library(context, choice) : usual_library(context);
    if (library)
        return toolkit_of_library(library);
    if (choice)
        error_set(err, ERR_INPUT, "CUDA needs NVRTC, and %s does not lead to it: %s", choice,
                  INSTALL_ADVICE);
    else
        error_set(err, ERR_INPUT, "CUDA needs NVRTC, which was not found: %s", INSTALL_ADVICE);
    return NULL;
}

void toolkit_free(struct toolkit *toolkit)
{
    g_free(toolkit->library);
    g_ptr_array_unref(toolkit->builtins);
    g_ptr_array_unref(toolkit->includes);
    g_free(toolkit);
}
