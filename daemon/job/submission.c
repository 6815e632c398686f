/* One party's way to an answer: the look-up, and whether a flight's result is good for it. */
#include "daemon/cache/evidence.h"
#include "daemon/cache/history.h"
#include "daemon/job/internal.h"
#include "proto/message.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/units.h"

struct lookup {
    struct submission *submission;
    Pb__Outcome *found; /* a hit, or why the job has no key; null for a miss */
};

struct check {
    struct submission *submission;
    struct landing *landing;
    bool holds;
};

static void clear_submission(void *data)
{
    struct submission *submission = data;
    if (submission->parent)
        submission_release(submission->parent);
    if (submission->key)
        key_free(submission->key);
    message_free(submission->job);
    message_free(submission->shortcut);
    g_free(submission->change);
}

void submission_release(struct submission *submission)
{
    g_rc_box_release_full(submission, clear_submission);
}

static void clear_landing(void *data)
{
    message_free(((struct landing *)data)->outcome);
}

void landing_release(struct landing *landing)
{
    g_rc_box_release_full(landing, clear_landing);
}

static void close_submission(struct submission *submission)
{
    submission->answered = NULL;
    if (!submission->parent)
        submission->engine->open_jobs--;
    submission_release(submission);
}

static void record(const struct submission *submission, const struct answer *answer)
{
    const Pb__Job *job = submission->job;
    struct job_record record = {
        .job = job,
        .key = submission->key,
        .parent = submission->parent ? submission->parent->key : NULL,
        .source = answer->source,
        .failure = answer->failure,
        .change = submission->change,
        .uncached_reason = answer->entry ? answer->entry->uncached_reason : NULL,
        .elapsed_us = clock_now_us() - submission->began_us,
        .cost_us = answer->entry ? answer->entry->cost_us : 0,
    };
    history_record(submission->engine->cache, &record);

    if (submission->parent || answer->source != PB__SOURCE__COMPILED)
        return;
    const char *label = job->label ? job->label : "without a label";
    if (answer->failure)
        log_info("%s %s failed: %s", job->kind, label, answer->failure->message);
    else
        log_info("%s %s compiled in %s", job->kind, label, format_duration(record.elapsed_us).text);
}

static void conclude(struct submission *submission, const Pb__Outcome *outcome, Pb__Source source)
{
    struct answer answer = { outcome->entry, outcome->failure, source, submission->key };
    if (submission->key)
        record(submission, &answer);
    submission->answered(submission->data, &answer);
    close_submission(submission);
}

static struct digest digest_context(const Pb__Context *context)
{
    ProtobufCBinaryData packed = message_pack(context);
    g_autofree void *bytes = packed.data;
    return digest_of(bytes, packed.len);
}

static void look_up(void *data)
{
    struct lookup *lookup = data;
    struct submission *submission = lookup->submission;
    const Pb__Job *job = submission->job;
    struct key *key = key_new(job->kind);
    struct error err;
    if (!submission->kind->key(job, key, &err)) {
        lookup->found = outcome_of_error(&err);
        key_free(key);
        return;
    }
    key_seal(key);
    submission->key = key;

    Pb__Entry *hit = job->context->without_cache ? NULL
                                                 : cache_lookup(submission->engine->cache, key,
                                                                job->context, &submission->change);
    if (hit) {
        lookup->found = outcome_of_entry(hit);
        return;
    }
    submission->context_digest = digest_context(job->context);
    if (submission->kind->shortcut)
        submission->shortcut = submission->kind->shortcut(job);
}

static void after_lookup(void *data)
{
    g_autofree struct lookup *lookup = data;
    AUTO_MESSAGE Pb__Outcome *found = lookup->found;
    struct submission *submission = lookup->submission;
    if (submission->answered && found)
        conclude(submission, found, found->entry ? PB__SOURCE__CACHE : PB__SOURCE__COMPILED);
    else if (submission->answered)
        flight_board(submission);
    submission_release(submission);
}

struct submission *submission_start(struct engine *engine, Pb__Job *job, uint32_t client,
                                    struct submission *parent, answer_fn *answered, void *data)
{
    if (!job->context)
        job->context = message_new(&pb__context__descriptor);
    struct submission *submission = g_rc_box_new(struct submission);
    *submission = (struct submission){
        .engine = engine,
        .job = job,
        .kind = job_kind_find(job->kind),
        .client = client,
        .parent = parent ? g_rc_box_acquire(parent) : NULL,
        .answered = answered,
        .data = data,
        .began_us = clock_now_us(),
        .stores_seen = engine->stores,
        .picky = job->context->without_cache,
        .waiting.data = submission,
    };
    if (!parent)
        engine->open_jobs++;

    if (submission->kind->key) {
        struct lookup *lookup = g_new0(struct lookup, 1);
        lookup->submission = g_rc_box_acquire(submission);
        errands_run(engine->errands, client, look_up, after_lookup, lookup);
    } else {
        flight_board(submission);
    }
    return submission;
}

void engine_cancel(struct submission *submission)
{
    if (submission->flight)
        flight_leave(submission);
    close_submission(submission);
}

static void try_again(struct submission *submission)
{
    submission->picky = true;
    flight_board(submission);
}

static Pb__Source source_for_joiner(const struct landing *landing)
{
    return landing->source == PB__SOURCE__COMPILED ? PB__SOURCE__JOINED : landing->source;
}

static void check_evidence(void *data)
{
    struct check *check = data;
    struct submission *submission = check->submission;
    g_clear_pointer(&submission->change, g_free);
    check->holds = evidence_holds(check->landing->outcome->entry, submission->job->context,
                                  &submission->change);
}

static void after_check(void *data)
{
    g_autofree struct check *check = data;
    struct submission *submission = check->submission;
    if (submission->answered && check->holds)
        conclude(submission, check->landing->outcome, source_for_joiner(check->landing));
    else if (submission->answered)
        try_again(submission);
    landing_release(check->landing);
    submission_release(submission);
}

/* An equal key is not enough: a waiter may see other headers than the founder did, or may have
 * edited one since the flight read it. That goes for a time-out or a crash too, which one header
 * can cause. */
void submission_receive(struct submission *submission, struct landing *landing,
                        const struct submission *founder, uint64_t founded_us)
{
    const Pb__Outcome *outcome = landing->outcome;
    bool saw_the_same = submission->began_us <= founded_us &&
                        digest_equal(&submission->context_digest, &founder->context_digest);
    if (submission == founder) {
        conclude(submission, outcome, landing->source);
    } else if (saw_the_same) {
        conclude(submission, outcome, source_for_joiner(landing));
    } else if (outcome->entry && !outcome->entry->uncached_reason) {
        struct check *check = g_new0(struct check, 1);
        check->submission = g_rc_box_acquire(submission);
        check->landing = g_rc_box_acquire(landing);
        errands_run(submission->engine->errands, submission->client, check_evidence, after_check,
                    check);
    } else {
        try_again(submission);
    }
}
