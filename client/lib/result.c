/* What a job holds. A reply never changes once it is there, so none of this takes the lock. */
#include "client/lib/dispatch.h"

static const char *const source_names[] = { "compiled", "cache", "joined", "remote" };

void compiled_job_set_data(compiled_job *job, void *data)
{
    job->data = data;
}

void *compiled_job_data(const compiled_job *job)
{
    return job->data;
}

const Pb__Reply *client_reply(const compiled_job *job)
{
    return job->reply;
}

static const Pb__Result *successful_result(const compiled_job *job)
{
    const Pb__Reply *reply = job->reply;
    return reply && !reply->failure ? reply->result : NULL;
}

const Pb__Product *client_product(const compiled_job *job)
{
    const Pb__Result *result = successful_result(job);
    return result ? result->product : NULL;
}

static const char *unless_empty(const char *text)
{
    return text && text[0] ? text : NULL;
}

const char *compiled_job_key(const compiled_job *job)
{
    const Pb__Reply *reply = job->reply;
    return reply && reply->result ? unless_empty(reply->result->key) : NULL;
}

const char *compiled_job_source(const compiled_job *job)
{
    const Pb__Result *result = successful_result(job);
    return result && (size_t)result->source < COUNT_OF(source_names) ? source_names[result->source]
                                                                     : NULL;
}

const char *compiled_job_diagnostics(const compiled_job *job)
{
    const Pb__Reply *reply = job->reply;
    if (reply && reply->failure)
        return unless_empty(reply->failure->diagnostics);
    const Pb__Product *product = client_product(job);
    return product ? unless_empty(product->diagnostics) : NULL;
}

const char *compiled_job_uncached_reason(const compiled_job *job)
{
    const Pb__Result *result = successful_result(job);
    return result ? unless_empty(result->uncached_reason) : NULL;
}

const void *compiled_job_output(const compiled_job *job, size_t *size)
{
    const Pb__Product *product = client_product(job);
    if (size)
        *size = product ? product->module.len : 0;
    return product ? product->module.data : NULL;
}
