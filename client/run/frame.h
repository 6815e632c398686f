/* The state of one run: the scalars' values, and where each live buffer is. It belongs to the
 * thread that runs, and holds a reference to each buffer's storage. */
#pragma once

#include "client/run/layout.h"
#include "client/run/program.h"
#include "client/run/storage.h"

struct slot {
    char *base;
    size_t size;
    struct storage *storage; /* null for memory that is only borrowed */
    void *owner;
    bool present;
    bool staged;  /* an input that is worked on in a copy */
    bool omitted; /* an output for which a host op gave None */
};

struct frame {
    const compiled_program *program;
    const Pb__Plan *plan;
    const compiled_host *host;
    compiled_pool *pool;
    struct scalars scalars;
    struct slot *slots;        /* by buffer */
    int64_t *arguments;        /* room for any kernel call's */
    const compiled_step *step; /* that is running, or null */
    bool has_kept;             /* an earlier run has done the steps that run once */
    bool holds_kept;           /* their results are in `slots` */
    bool has_staged;           /* some input is worked on in a copy */
};

bool frame_open(struct frame *frame, const compiled_program *program, struct error *err);
void frame_begin_run(struct frame *frame, const compiled_host *host);
void frame_close(struct frame *frame);

/* A tensor's sizes and strides, the bytes before its first element, and the bytes up to its end. */
struct placement {
    struct layout layout;
    size_t offset, end;
};

bool frame_place(struct frame *frame, const Pb__Tensor *tensor, struct placement *placement,
                 struct error *err);

/* Gives a buffer its memory, from the host or the pool. */
bool frame_allocate(struct frame *frame, uint32_t buffer, struct error *err);
void frame_drop(struct frame *frame, uint32_t buffer);

/* Gives a launch that many bytes in all, which last as long as `*scratch`. */
bool frame_scratch(struct frame *frame, struct launch *launch, size_t size,
                   struct storage **scratch, struct error *err);

/* These two allocate the tensor's buffer if this is its first use. The value borrows the
 * placement's arrays and the buffer's storage. */
bool frame_address(struct frame *frame, uint32_t tensor, void **address, struct error *err);
bool frame_tensor(struct frame *frame, uint32_t tensor, struct placement *placement,
                  compiled_value *value, struct error *err);

/* Fills in a value whose kind is that of a number. */
bool frame_number(struct frame *frame, uint32_t scalar, compiled_value *value, struct error *err);

/* Binding gives a value to the symbols that have none; matching compares with what the plan has.
 * A number may be a tensor of one element. */
void frame_bind_sizes(struct frame *frame, const Pb__Tensor *tensor, const int64_t *sizes);
bool frame_bind_number(struct frame *frame, uint32_t scalar, const compiled_value *value,
                       struct error *err);
bool frame_match_number(struct frame *frame, uint32_t scalar, const compiled_value *value,
                        struct error *err);

/* Binds the given layout's sizes and strides, places the tensor, and compares the sizes. */
bool frame_match_sizes(struct frame *frame, const Pb__Tensor *tensor, const struct layout *given,
                       struct placement *placement, struct error *err);

/* Before and after a function of the host's, which may fail without saying why. */
static inline void clear_for_host(struct error *err)
{
    err->code = ERR_INPUT;
    err->message[0] = '\0';
}

bool host_failed(struct error *err, const char *function);

/* In inputs.c: before the first step, and after the last. */
bool frame_take_inputs(struct frame *frame, const compiled_value *inputs, struct error *err);
bool frame_return_inputs(struct frame *frame, const compiled_value *inputs, struct error *err);

/* In execute.c: one step, after which it drops the buffers that no later one uses; and all the
 * steps of every run. */
bool frame_run_step(struct frame *frame, size_t step, struct error *err);
bool frame_run_steps(struct frame *frame, struct error *err);

/* Sets all of a launch but its addresses, with `scalars` as room for the call's. `scratch` gets the
 * bytes that it needs. */
bool frame_size_launch(struct frame *frame, const Pb__Step__Call *call, int64_t *scalars,
                       struct launch *launch, size_t *scratch, struct error *err);

/* For what a kernel returned. Returns false. */
bool frame_report_fault(const struct frame *frame, const Pb__Step *step, size_t fault,
                        struct error *err);

/* In host.c. */
bool frame_call_host(struct frame *frame, size_t step, struct error *err);
