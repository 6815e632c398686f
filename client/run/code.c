#include "client/run/code.h"

#include "client/run/frame.h"
#include "shared/cpu.h"
#include "shared/memory.h"
#include "shared/paths.h"

static bool check_cpu(const Pb__Artifact *message, struct error *err)
{
    const char *feature = cpu_lacks(message->cpu_features, message->n_cpu_features);
    return !feature || error_set(err, ERR_INPUT,
                                 "the graph was compiled for a CPU with %s, which this one lacks: "
                                 "compile it again here, or for more targets",
                                 feature);
}

static bool load_module(struct code *code, struct error *err)
{
    Pb__Product product = PB__PRODUCT__INIT;
    MESSAGE_SET(&product, module, code->artifact->message->module);
    if (!(code->module = client_load_product(&product, err)))
        return false;
    const char *directory = getenv("COMPILED_DEBUG_DIR");
    return !directory || !*directory ||
           (path_make_private(directory, err) &&
            artifact_write_sources(code->artifact, directory, err));
}

bool code_load_kernels(struct code *code, struct error *err)
{
    const Pb__Plan *plan = code->artifact->plan;
    if (plan->n_kernels == 0)
        return true;
    if (!check_cpu(code->artifact->message, err) || !load_module(code, err))
        return false;
    code->kernels = calloc(plan->n_kernels, sizeof *code->kernels);
    if (!allocated(code->kernels, err))
        return false;
    for (size_t i = 0; i < plan->n_kernels; i++) {
        code->kernels[i] =
            compiled_module_symbol(code->module, plan->kernels[i]->symbol, public_error(err));
        if (!code->kernels[i])
            return false;
    }
    return true;
}

static struct location *locate_tensors(const struct artifact *artifact)
{
    const Pb__Plan *plan = artifact->plan;
    struct location *locations = calloc(plan->n_tensors + 1, sizeof *locations);
    struct frame without_symbols = { .scalars = artifact->constants };
    for (size_t i = 0; locations && i < plan->n_tensors; i++) {
        struct placement placed = { 0 };
        bool is_fixed = frame_place(&without_symbols, plan->tensors[i], &placed, NULL);
        locations[i] =
            (struct location){ plan->tensors[i]->buffer, is_fixed, placed.offset, placed.end };
    }
    return locations;
}

struct code *code_new(struct artifact *artifact, struct error *err)
{
    const Pb__Plan *plan = artifact->plan;
    struct code *code = malloc(sizeof *code);
    if (!allocated(code, err)) {
        artifact_free(artifact);
        return NULL;
    }
    *code = (struct code){
        .references = 1,
        .artifact = artifact,
        .locations = locate_tensors(artifact),
        .products = calloc(plan->n_steps + 1, sizeof *code->products),
        .openmp = openmp_find(),
        .pool = compiled_pool_new(),
    };
    for (size_t i = 0; code->products && i < plan->n_steps; i++) {
        if (plan->steps[i]->host)
            code->products[i] = matmul_form(plan, plan->steps[i]->host);
    }
    if (allocated(code->products, err) && allocated(code->locations, err) &&
        allocated(code->pool, err))
        return code;
    code_unref(code);
    return NULL;
}

struct code *code_ref(struct code *code)
{
    atomic_fetch_add(&code->references, 1);
    return code;
}

void code_unref(struct code *code)
{
    if (!code || atomic_fetch_sub(&code->references, 1) > 1)
        return;
    compiled_pool_free(code->pool);
    compiled_module_free(code->module);
    artifact_free(code->artifact);
    free(code->kernels);
    free(code->locations);
    free(code->products);
    free(code);
}
