#include "daemon/job/internal.h"

struct engine *engine_new(uv_loop_t *loop, struct cache *cache, struct remote *remote,
                          struct pool *pool)
{
    struct engine *engine = g_new(struct engine, 1);
    *engine = (struct engine){
        .loop = loop,
        .cache = cache,
        .remote = remote,
        .pool = pool,
        .errands = errands_new(loop),
        .flights = g_hash_table_new(digest_hash, digest_equal),
    };
    return engine;
}

void engine_free(struct engine *engine)
{
    g_hash_table_unref(engine->flights);
    errands_free(engine->errands);
    g_free(engine);
}

struct submission *engine_submit(struct engine *engine, Pb__Job *job, uint32_t client,
                                 answer_fn *answered, void *data)
{
    return submission_start(engine, job, client, NULL, answered, data);
}
