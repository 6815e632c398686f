#include "daemon/kernel/cuda/nvrtc.h"

#include <dlfcn.h>

#include "daemon/kernel/common/product.h"
#include "proto/message.h"

enum {
    NVRTC_SUCCESS = 0,

    /* Versions, as 100 * major + minor. */
    FIRST_WITH_PRECOMPILED_HEADERS = 1208,
    FIRST_WITH_DRIVER_CACHE = 1209,
};

struct program;

struct output {
    int (*size)(struct program *program, size_t *size);
    int (*copy)(struct program *program, char *bytes);
};

struct nvrtc {
    int version;
    int (*get_version)(int *major, int *minor);
    const char *(*describe)(int status);
    int (*create)(struct program **program, const char *source, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names);
    int (*destroy)(struct program **program);
    int (*add_name)(struct program *program, const char *expression);
    int (*compile)(struct program *program, int option_count, const char *const *options);
    int (*lowered_name)(struct program *program, const char *expression, const char **name);
    struct output log, cubin, lto, optix, ptx;
    struct output tile; /* null before NVRTC had Tile IR */
};

static const struct {
    const char *name;
    size_t offset;
} functions[] = {
    { "nvrtcVersion", offsetof(struct nvrtc, get_version) },
    { "nvrtcGetErrorString", offsetof(struct nvrtc, describe) },
    { "nvrtcCreateProgram", offsetof(struct nvrtc, create) },
    { "nvrtcDestroyProgram", offsetof(struct nvrtc, destroy) },
    { "nvrtcAddNameExpression", offsetof(struct nvrtc, add_name) },
    { "nvrtcCompileProgram", offsetof(struct nvrtc, compile) },
    { "nvrtcGetLoweredName", offsetof(struct nvrtc, lowered_name) },
    { "nvrtcGetProgramLogSize", offsetof(struct nvrtc, log.size) },
    { "nvrtcGetProgramLog", offsetof(struct nvrtc, log.copy) },
    { "nvrtcGetCUBINSize", offsetof(struct nvrtc, cubin.size) },
    { "nvrtcGetCUBIN", offsetof(struct nvrtc, cubin.copy) },
    { "nvrtcGetLTOIRSize", offsetof(struct nvrtc, lto.size) },
    { "nvrtcGetLTOIR", offsetof(struct nvrtc, lto.copy) },
    { "nvrtcGetOptiXIRSize", offsetof(struct nvrtc, optix.size) },
    { "nvrtcGetOptiXIR", offsetof(struct nvrtc, optix.copy) },
    { "nvrtcGetPTXSize", offsetof(struct nvrtc, ptx.size) },
    { "nvrtcGetPTX", offsetof(struct nvrtc, ptx.copy) },
};

struct nvrtc *nvrtc_load(const struct toolkit *toolkit, struct error *err)
{
    /* NVRTC asks for its builtins by name, which finds these wherever they are. */
    for (size_t i = 0; i < toolkit->builtins->len; i++)
        dlopen(toolkit->builtins->pdata[i], RTLD_NOW);
    void *library = dlopen(toolkit->library, RTLD_NOW);
    if (!library) {
        error_set(err, ERR_INPUT, "cannot load NVRTC: %s", dlerror());
        return NULL;
    }
    g_autofree struct nvrtc *nvrtc = g_new(struct nvrtc, 1);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        void *function = dlsym(library, functions[i].name);
        if (!function) {
            error_set(err, ERR_INPUT, "%s lacks %s: install NVRTC 12 or later", toolkit->library,
                      functions[i].name);
            return NULL;
        }
        memcpy((char *)nvrtc + functions[i].offset, &function, sizeof function);
    }
    nvrtc->tile =
        (struct output){ dlsym(library, "nvrtcGetTileIRSize"), dlsym(library, "nvrtcGetTileIR") };
    int major = 0, minor = 0;
    nvrtc->get_version(&major, &minor);
    nvrtc->version = 100 * major + minor;
    return TAKE(nvrtc);
}

bool nvrtc_can_precompile(const struct nvrtc *nvrtc)
{
    return nvrtc->version >= FIRST_WITH_PRECOMPILED_HEADERS;
}

/* Empty if the program has no such output. Text ends in a NUL, which is all of an empty one. */
static ProtobufCBinaryData take_output(struct program *program, const struct output *output)
{
    size_t size = 0;
    if (!output->size || output->size(program, &size) != NVRTC_SUCCESS || size <= 1)
        return (ProtobufCBinaryData){ 0 };
    g_autofree char *bytes = g_malloc0(size);
    if (output->copy(program, bytes) != NVRTC_SUCCESS)
        return (ProtobufCBinaryData){ 0 };
    return (ProtobufCBinaryData){ size, (uint8_t *)TAKE(bytes) };
}

static int run(const struct nvrtc *nvrtc, struct program *program, const struct nvrtc_input *input)
{
    g_autoptr(GPtrArray) options = g_ptr_array_new();
    g_ptr_array_extend(options, (GPtrArray *)input->options, NULL, NULL);

    /* That cache would start the GPU's driver and its threads, and ours has missed already. */
    if (nvrtc->version >= FIRST_WITH_DRIVER_CACHE)
        g_ptr_array_add(options, "--no-cache");
    for (size_t i = 0; i < input->entry_count; i++)
        nvrtc->add_name(program, input->entries[i]);
    return nvrtc->compile(program, (int)options->len, (const char *const *)options->pdata);
}

static ProtobufCBinaryData take_module(const struct nvrtc *nvrtc, struct program *program)
{
    const struct output *finest_first[] = { &nvrtc->cubin, &nvrtc->lto, &nvrtc->optix, &nvrtc->ptx,
                                            &nvrtc->tile };
    ProtobufCBinaryData module = { 0 };
    for (size_t i = 0; i < COUNT_OF(finest_first) && module.len == 0; i++)
        module = take_output(program, finest_first[i]);
    return module;
}

static Pb__Outcome *collect_product(const struct nvrtc *nvrtc, struct program *program,
                                    const struct nvrtc_input *input)
{
    ProtobufCBinaryData module = take_module(nvrtc, program);
    if (module.len == 0) {
        struct error err;
        error_set(&err, ERR_INPUT,
                  "with these flags NVRTC gives no cubin, PTX, LTO IR, OptiX IR or Tile IR");
        return outcome_of_error(&err);
    }
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    Pb__Product *product = entry->product = message_new(&pb__product__descriptor);
    product->diagnostics = (char *)take_output(program, &nvrtc->log).data;
    MESSAGE_SET(product, module, module);

    for (size_t i = 0; i < input->entry_count; i++) {
        const char *name;
        if (nvrtc->lowered_name(program, input->entries[i], &name) == NVRTC_SUCCESS)
            product_add_symbol(product, input->entries[i], name);
    }
    return outcome_of_entry(entry);
}

static const char *advice_for(const char *log)
{
    if (g_regex_match_simple("cannot open source file \"((crt|cub|cuda|nv|thrust)/|cuda_)", log, 0,
                             0))
        return "; if CUDA's headers are missing, " TOOLKIT_ADVICE;
    if (strstr(log, "cannot open source file") || strstr(log, "host functions"))
        return "; it compiles device code only, and has <cuda/std/...> in place of the host's "
               "headers";
    return "";
}

static Pb__Outcome *collect_failure(const struct nvrtc *nvrtc, struct program *program, int status)
{
    char *log = program ? (char *)take_output(program, &nvrtc->log).data : NULL;
    struct error err;
    error_set(&err, ERR_INPUT, "NVRTC failed with %s%s", nvrtc->describe(status),
              advice_for(log ?: ""));
    Pb__Failure *failure = failure_from_error(&err);
    failure->diagnostics = log;
    return outcome_of_failure(failure);
}

Pb__Outcome *nvrtc_compile(const struct nvrtc *nvrtc, const struct nvrtc_input *input)
{
    struct program *program = NULL;
    int status = nvrtc->create(&program, input->source, input->name, 0, NULL, NULL);
    if (status == NVRTC_SUCCESS)
        status = run(nvrtc, program, input);
    Pb__Outcome *outcome = status == NVRTC_SUCCESS ? collect_product(nvrtc, program, input)
                                                   : collect_failure(nvrtc, program, status);
    nvrtc->destroy(&program);
    return outcome;
}
