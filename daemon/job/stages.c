#include "daemon/job/stages.h"

#include "proto/message.h"

struct stage {
    struct stages *all;
    struct submission *submission; /* null once it is answered */
};

struct stages {
    size_t count, unanswered;
    struct stage *each;
    Pb__StageResult **results;
    void (*ended)(void *data);
    void *data;
};

static void on_answer(void *data, const struct answer *answer)
{
    struct stage *stage = data;
    struct stages *all = stage->all;
    Pb__StageResult *result = message_new(&pb__stage_result__descriptor);
    result->entry = answer->entry ? message_copy(answer->entry) : NULL;
    result->failure = answer->failure ? message_copy(answer->failure) : NULL;
    MESSAGE_SET(result, source, answer->source);
    all->results[stage - all->each] = result;
    stage->submission = NULL;
    if (--all->unanswered == 0)
        all->ended(all->data);
}

struct stages *stages_start(Pb__Needs *needs, struct submission *parent, uint32_t client,
                            void (*ended)(void *data), void *data, struct error *err)
{
    for (size_t i = 0; i < needs->n_stages; i++) {
        if (!job_kind_find(needs->stages[i]->kind)) {
            error_set(err, ERR_SYSTEM, "a stage has the unknown kind '%s'", needs->stages[i]->kind);
            return NULL;
        }
    }
    struct stages *stages = g_new(struct stages, 1);
    *stages = (struct stages){
        .count = needs->n_stages,
        .unanswered = needs->n_stages,
        .each = g_new(struct stage, needs->n_stages),
        .results = g_new0(Pb__StageResult *, needs->n_stages),
        .ended = ended,
        .data = data,
    };
    for (size_t i = 0; i < stages->count; i++) {
        Pb__Job *job = needs->stages[i];
        if (!job->context)
            job->context = message_copy(parent->job->context);
        struct stage *stage = &stages->each[i];
        stage->all = stages;
        stage->submission = submission_start(parent->engine, job, client, parent, on_answer, stage);
    }
    needs->n_stages = 0;
    return stages;
}

void stages_free(struct stages *stages)
{
    if (!stages)
        return;
    for (size_t i = 0; i < stages->count; i++) {
        if (stages->each[i].submission)
            engine_cancel(stages->each[i].submission);
        message_free(stages->results[i]);
    }
    g_free(stages->each);
    g_free(stages->results);
    g_free(stages);
}

Pb__StageResult **stages_results(const struct stages *stages, size_t *count)
{
    *count = stages ? stages->count : 0;
    return stages ? stages->results : NULL;
}

static void inherit(struct legacy *legacy, const Pb__Entry *entry)
{
    legacy->cost_us += entry->cost_us;
    if (!legacy->uncached_reason)
        legacy->uncached_reason = g_strdup(entry->uncached_reason);
    for (size_t i = 0; i < entry->n_evidence; i++) {
        if (!legacy->evidence)
            legacy->evidence = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
        g_autoptr(GBytes) piece = g_bytes_new(entry->evidence[i].data, entry->evidence[i].len);
        if (!g_ptr_array_find_with_equal_func(legacy->evidence, piece, g_bytes_equal, NULL))
            g_ptr_array_add(legacy->evidence, g_steal_pointer(&piece));
    }
}

void stages_bequeath(const struct stages *stages, struct legacy *legacy)
{
    for (size_t i = 0; i < stages->count; i++) {
        if (stages->results[i]->entry)
            inherit(legacy, stages->results[i]->entry);
    }
}

void legacy_apply(struct legacy *legacy, Pb__Entry *entry)
{
    inherit(legacy, entry);
    MESSAGE_SET(entry, cost_us, legacy->cost_us);
    if (!entry->uncached_reason)
        entry->uncached_reason = TAKE(legacy->uncached_reason);

    while (entry->n_evidence > 0)
        free(entry->evidence[--entry->n_evidence].data);
    for (unsigned i = 0; legacy->evidence && i < legacy->evidence->len; i++) {
        size_t size;
        const void *piece = g_bytes_get_data(legacy->evidence->pdata[i], &size);
        MESSAGE_APPEND(entry, evidence, bytes_copy(piece, size));
    }
}

void legacy_clear(struct legacy *legacy)
{
    g_clear_pointer(&legacy->evidence, g_ptr_array_unref);
    g_clear_pointer(&legacy->uncached_reason, g_free);
}
