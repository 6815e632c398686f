/* Compiled graphs: loading one, describing its steps, and running it on PyTorch's tensors. */
#include "client/run/program.h"
#include "client/python/native/operator.h"
#include "client/run/layout.h"
#include "client/run/storage.h"
#include "shared/clock.h"

#define CODE_NAME "compiled_code"
#define PROGRAM_NAME "compiled_program"

/* Memory is worth keeping for the next call of the same sizes. While they vary, as a server's do,
 * or when there may be no next call, the pool keeps no more than this between calls. */
enum {
    SMALL_SPARE = 32 << 20
};

enum {
    OLDEST_GENERATION = 2 /* of Python's garbage collector */
};

struct program {
    compiled_program *code;
    const compiled_signature *signature;
    struct aten *aten;
    struct host_op *ops; /* by step */
    PyObject *inputs;    /* a tuple of their positions among a call's values, or None */
    int visible_outputs; /* the rest are only saved for the backward graph */
    int trusts_ops;      /* custom ones, to change no argument */
    uint64_t last_sizes; /* a digest of those of the last call's inputs, or 0 */
    PyObject *borrowed;  /* keeps alive what the other fields point into */
    bool is_copy;        /* so `ops` belongs to the original */
};

struct timing {
    uint64_t nanoseconds, bytes;
};

struct run {
    struct program *program;
    PyThreadState *thread; /* that gave up the interpreter's lock */
    bool started;
    struct timing *timings; /* by step, if they are wanted */
    PyObject *exception[3]; /* that a host op raised */
    const char *misstated;  /* a host op whose result had other strides than planned */
};

static int to_program(PyObject *capsule, void *program)
{
    return (*(struct program **)program = PyCapsule_GetPointer(capsule, PROGRAM_NAME)) != NULL;
}

static size_t step_index(const struct run *run, const compiled_step *step)
{
    return step - run->program->signature->steps;
}

static bool call_op(struct run *run, const struct host_op *op, compiled_call *call,
                    compiled_error *error)
{
    const struct aten *aten = run->program->aten;
    enum host_outcome outcome = host_op_call(op, aten, call, own_error(error));
    if (outcome != HOST_NEEDS_PYTHON)
        return outcome == HOST_DONE;
    PyEval_RestoreThread(run->thread);
    PyErr_Clear(); /* a dispatch mode leaves its exception behind when the shim fails */
    bool done = call_python(aten, op->function, call);
    PyErr_Fetch(&run->exception[0], &run->exception[1], &run->exception[2]);
    run->thread = PyEval_SaveThread();
    return done;
}

/* Strides that follow from the result's own sizes are known only once it is allocated. The runtime
 * then copies the result there. */
static void plan_strides(compiled_call *call, size_t result, DLTensor *planned)
{
    bool known = true;
    for (int d = 0; d < planned->ndim; d++)
        known &= planned->strides[d] != COMPILED_UNKNOWN;
    if (known)
        return;
    compiled_value given = call->results[result];
    if (compiled_call_allocate(call, result, given.tensor.shape, NULL))
        *planned = call->results[result].tensor;
    call->results[result] = given;
}

static bool has_planned_strides(compiled_call *call, size_t result, DLTensor planned)
{
    const compiled_value *value = &call->results[result];
    struct layout given, expected = { .rank = planned.ndim };
    if (value->kind != COMPILED_TENSOR || !planned.strides ||
        !layout_of_tensor(&given, &value->tensor, dtype_def(dtype_from_dlpack(planned.dtype)),
                          planned.ndim, NULL))
        return true; /* the runtime judges these */
    plan_strides(call, result, &planned);
    memcpy(expected.strides, planned.strides, planned.ndim * sizeof *planned.strides);
    return layout_same_strides(&given, &expected);
}

static bool call_host(void *context, compiled_call *call, compiled_error *error)
{
    struct run *run = context;
    const struct host_op *op = &run->program->ops[step_index(run, call->step)];
    if (!op->checks_strides)
        return call_op(run, op, call, error);
    DLTensor planned[call->result_count + 1];
    for (size_t i = 0; i < call->result_count; i++)
        planned[i] = call->results[i].tensor;
    if (!call_op(run, op, call, error))
        return false;
    for (size_t i = 0; i < call->result_count && !run->misstated; i++) {
        if (!has_planned_strides(call, i, planned[i]))
            run->misstated = call->step->name;
    }
    return true;
}

/* What the user gets must be an ordinary tensor, whose storage can be resized or shared. */
static bool allocate(void *context, const compiled_allocation *request, compiled_value *memory,
                     compiled_error *error)
{
    const struct program *program = ((struct run *)context)->program;
    return request->output < 0 || request->output >= program->visible_outputs ||
           aten_allocate(program->aten, request->size, memory) ||
           error_set(own_error(error), ERR_LIMIT, "cannot allocate %zu bytes", request->size);
}

static void before_step(void *context, const compiled_step *step)
{
    struct run *run = context;
    run->started = true;
    if (run->timings)
        run->timings[step_index(run, step)].nanoseconds = clock_now_ns();
}

static void after_step(void *context, const compiled_step *step, uint64_t bytes)
{
    struct run *run = context;
    struct timing *timing = &run->timings[step_index(run, step)];
    *timing = (struct timing){ clock_now_ns() - timing->nanoseconds, bytes };
}

static int thread_count(const struct aten *aten)
{
    uint32_t threads = 1;
    if (!aten->forked)
        aten->get_threads(&threads);
    return (int)threads;
}

static bool run_unlocked(struct run *run, compiled_value *values, compiled_error *error)
{
    const struct program *program = run->program;
    const compiled_host host = {
        .context = run,
        .call = call_host,
        .calls_products = true,
        .allocate = allocate,
        .before = before_step,
        .after = run->timings ? after_step : NULL,
        .pool = program->aten->pool,
        .threads = thread_count(program->aten),
        .copy_inputs = true,
        .trusts_ops = program->trusts_ops,
    };
    size_t inputs = program->signature->input_count;
    run->thread = PyEval_SaveThread();
    bool done = compiled_run(program->code, &host, values, inputs, values + inputs,
                             program->signature->output_count, error);
    PyEval_RestoreThread(run->thread);
    return done;
}

static PyObject *raise_failure(struct run *run, compiled_error *error)
{
    if (run->exception[0]) {
        PyErr_Restore(run->exception[0], run->exception[1], run->exception[2]);
        return NULL;
    }
    if (PyErr_Occurred())
        return NULL;
    if (!run->started)
        error->code = COMPILED_ERROR_USAGE;
    return native_raise(error);
}

static Py_ssize_t position_of(const struct program *program, size_t input)
{
    if (program->inputs == Py_None)
        return (Py_ssize_t)input;
    PyObject *position = PyTuple_GetItem(program->inputs, (Py_ssize_t)input);
    return position ? PyLong_AsSsize_t(position) : -1;
}

/* A batched gradient has no storage, for one. PyTorch can still run the graph on it. */
static bool take_inputs(const struct program *program, PyObject *objects, compiled_value *inputs,
                        struct error *err)
{
    for (size_t i = 0; i < program->signature->input_count; i++) {
        PyObject *input = PyList_GetItem(objects, position_of(program, i));
        if (!input || !value_from_object(program->aten, input, &inputs[i])) {
            PyErr_Clear();
            error_set(err, ERR_USAGE, "input %s has no plain value in the CPU's memory",
                      program->signature->inputs[i].name);
            return false;
        }
    }
    return true;
}

/* Releases them all, even on failure. */
static bool append_outputs(const struct program *program, compiled_value *outputs,
                           PyObject *objects)
{
    bool done = true;
    for (size_t i = 0; i < program->signature->output_count; i++) {
        AUTO_OBJECT PyObject *output = done ? value_to_object(program->aten, &outputs[i]) : NULL;
        done = output && PyList_Append(objects, output) == 0;
        compiled_value_release(&outputs[i]);
    }
    return done;
}

static uint64_t digest_sizes(const struct program *program, const compiled_value *inputs)
{
    uint64_t digest = 1;
    for (size_t i = 0; i < program->signature->input_count; i++) {
        for (int d = 0; inputs[i].kind == COMPILED_TENSOR && d < inputs[i].tensor.ndim; d++)
            digest = digest * 8191 + (uint64_t)inputs[i].tensor.shape[d];
    }
    return digest;
}

/* The limit outlasts the call, since saved tensors are released after it. */
static void trim_if_sizes_vary(struct program *program, uint64_t digest)
{
    if (program->last_sizes && program->last_sizes != digest)
        pool_limit_spare(program->aten->pool, SMALL_SPARE);
    program->last_sizes = digest;
}

static bool make_room_for_timings(struct run *run, PyObject *bytes)
{
    size_t size = run->program->signature->step_count * sizeof *run->timings;
    if (PyByteArray_Resize(bytes, (Py_ssize_t)size) < 0)
        return false;
    run->timings = (struct timing *)PyByteArray_AsString(bytes);
    memset(run->timings, 0, size);
    return true;
}

static PyObject *run_program(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "run takes 3 arguments, not %zd", count);
    struct run run = { 0 };
    PyObject *objects = arguments[1], *timings = arguments[2];
    if (!to_program(arguments[0], &run.program) ||
        (timings != Py_None && !make_room_for_timings(&run, timings)))
        return NULL;

    const compiled_signature *signature = run.program->signature;
    AUTO_FREE compiled_value *values =
        malloc((signature->input_count + signature->output_count + 1) * sizeof *values);
    if (!values)
        return PyErr_NoMemory();
    compiled_error error;
    if (!take_inputs(run.program, objects, values, own_error(&error)))
        return native_raise(&error);
    uint64_t sizes = digest_sizes(run.program, values);
    pool_limit_spare(run.program->aten->pool, SIZE_MAX);
    bool ran = run_unlocked(&run, values, &error);
    trim_if_sizes_vary(run.program, sizes);
    if (!ran)
        return raise_failure(&run, &error);
    bool done = append_outputs(run.program, values + signature->input_count, objects);
    if (!done)
        return NULL;
    return run.misstated ? PyUnicode_FromString(run.misstated) : Py_NewRef(Py_None);
}

/* For gc.callbacks. Dynamo keeps a graph after its model has gone, so a full collection is the only
 * sign of that. A forked child may have inherited the pool's lock while a thread held it. */
static PyObject *note_collection(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct aten *aten;
    PyObject *phase, *facts;
    if (!PyArg_ParseTuple(arguments, "O&OO!", native_to_aten, &aten, &phase, &PyDict_Type, &facts))
        return NULL;
    PyObject *generation = PyDict_GetItemString(facts, "generation");
    if (aten->pool && !aten->forked && generation && PyLong_AsLong(generation) == OLDEST_GENERATION)
        pool_limit_spare(aten->pool, SMALL_SPARE);
    Py_RETURN_NONE;
}

static void clear_program(struct program *program)
{
    struct host_op *ops = program->is_copy ? NULL : program->ops;
    for (size_t i = 0; ops && i < program->signature->step_count; i++)
        host_op_clear(&ops[i]);
    free(ops);
    compiled_program_free(program->code);
    if (--program->aten->programs == 0)
        compiled_pool_free(TAKE(program->aten->pool));
    Py_XDECREF(program->borrowed);
}

static void free_program(PyObject *capsule)
{
    struct program *program = PyCapsule_GetPointer(capsule, PROGRAM_NAME);
    clear_program(program);
    free(program);
}

static bool read_ops(struct program *program, PyObject *describe)
{
    for (size_t i = 0; i < program->signature->step_count; i++) {
        const compiled_step *step = &program->signature->steps[i];
        if (step->kind != COMPILED_STEP_HOST)
            continue;
        AUTO_OBJECT PyObject *description =
            PyObject_CallFunction(describe, "sN", step->name, PyBool_FromLong(step->is_fallback));
        if (!description || PyList_Append(program->borrowed, description) < 0 ||
            !host_op_read(&program->ops[i], program->aten, description))
            return false;
    }
    return true;
}

static void free_code(PyObject *capsule)
{
    compiled_program_free(PyCapsule_GetPointer(capsule, CODE_NAME));
}

PyObject *native_from_code(compiled_program *code)
{
    PyObject *capsule = PyCapsule_New(code, CODE_NAME, free_code);
    if (!capsule)
        compiled_program_free(code);
    return capsule;
}

static PyObject *code_of_job(PyObject *module, PyObject *capsule)
{
    (void)module;
    compiled_job *job;
    if (!native_to_job(capsule, &job))
        return NULL;
    compiled_error error;
    compiled_program *code = compiled_program_from_job(job, &error);
    return code ? native_from_code(code) : native_raise(&error);
}

/* Takes the code out of its capsule. */
static PyObject *load_program(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct program loaded = { 0 };
    PyObject *aten, *code, *describe;
    if (!PyArg_ParseTuple(arguments, "OOOOip", &aten, &code, &describe, &loaded.inputs,
                          &loaded.visible_outputs, &loaded.trusts_ops) ||
        !native_to_aten(aten, &loaded.aten) ||
        !(loaded.code = PyCapsule_GetPointer(code, CODE_NAME)))
        return NULL;
    PyCapsule_SetDestructor(code, NULL);
    PyCapsule_SetName(code, NULL);
    loaded.signature = compiled_program_signature(loaded.code);
    loaded.ops = calloc(loaded.signature->step_count + 1, sizeof *loaded.ops);
    loaded.borrowed = Py_BuildValue("[OO]", aten, loaded.inputs);
    if (loaded.aten->programs++ == 0)
        loaded.aten->pool = compiled_pool_new();

    bool complete = loaded.ops && loaded.borrowed && loaded.aten->pool;
    struct program *program = complete ? malloc(sizeof *program) : NULL;
    if (!program) {
        clear_program(&loaded);
        return PyErr_NoMemory();
    }
    *program = loaded;
    AUTO_OBJECT PyObject *capsule = PyCapsule_New(program, PROGRAM_NAME, free_program);
    return capsule && read_ops(program, describe) ? TAKE(capsule) : NULL;
}

static PyObject *set_visible_outputs(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct program *program;
    int count;
    if (!PyArg_ParseTuple(arguments, "O&i", to_program, &program, &count))
        return NULL;
    program->visible_outputs = count;
    Py_RETURN_NONE;
}

static PyObject *copy_program(PyObject *module, PyObject *original)
{
    (void)module;
    const struct program *program;
    if (!to_program(original, &program))
        return NULL;
    AUTO_FREE struct program *copy = malloc(sizeof *copy);
    AUTO_RUNNABLE compiled_program *code = compiled_program_copy(program->code, NULL);
    if (!copy || !code)
        return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(copy, PROGRAM_NAME, free_program);
    if (!capsule)
        return NULL;
    *copy = *program;
    copy->signature = compiled_program_signature(code);
    copy->code = TAKE(code);
    copy->borrowed = Py_NewRef(original);
    copy->is_copy = true;
    TAKE(copy)->aten->programs++;
    return capsule;
}

static PyObject *reset_state(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct program *program;
    if (!to_program(capsule, &program))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread(); /* a run that has the state may need the lock */
    compiled_program_reset(program->code);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *list_inputs(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct program *program;
    PyObject *inputs = to_program(capsule, &program) ? PyList_New(0) : NULL;
    for (size_t i = 0; inputs && i < program->signature->input_count; i++) {
        const compiled_port *port = &program->signature->inputs[i];
        AUTO_OBJECT PyObject *input =
            Py_BuildValue("(nsNN)", position_of(program, i), port->name,
                          PyBool_FromLong(port->written), PyBool_FromLong(port->frozen));
        if (!input || PyList_Append(inputs, input) < 0)
            Py_CLEAR(inputs);
    }
    return inputs;
}

static PyObject *get_call_spec(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct program *program;
    if (!to_program(capsule, &program))
        return NULL;
    return Py_BuildValue("z", program->code->artifact->message->call_spec);
}

static PyObject *describe_step(const compiled_step *step)
{
    PyObject *nodes = PyList_New(0);
    for (size_t i = 0; nodes && i < step->node_count; i++) {
        const compiled_node *node = step->nodes[i];
        AUTO_OBJECT PyObject *fields =
            Py_BuildValue("(zzzz)", node->name, node->target, node->annotations, node->stack_trace);
        if (!fields || PyList_Append(nodes, fields) < 0)
            Py_CLEAR(nodes);
    }
    return Py_BuildValue("(snsnNN)", step->name, (Py_ssize_t)step->region, step->filename,
                         (Py_ssize_t)step->line, nodes, PyBool_FromLong(step->once));
}

static PyObject *list_steps(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct program *program;
    if (!to_program(capsule, &program))
        return NULL;
    PyObject *steps = PyList_New(0);
    for (size_t i = 0; steps && i < program->signature->step_count; i++) {
        AUTO_OBJECT PyObject *step = describe_step(&program->signature->steps[i]);
        if (!step || PyList_Append(steps, step) < 0)
            Py_CLEAR(steps);
    }
    return steps;
}

static PyObject *augment(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_client *client;
    const char *json;
    if (!PyArg_ParseTuple(arguments, "O&s", native_to_client, &client, &json))
        return NULL;
    compiled_error error;
    PyThreadState *thread = PyEval_SaveThread();
    AUTO_FREE char *augmented = compiled_augment(client, json, NULL, &error);
    PyEval_RestoreThread(thread);
    return augmented ? PyBytes_FromString(augmented) : native_raise(&error);
}

PyMethodDef native_program_functions[] = {
    { "load_program", load_program, METH_VARARGS, NULL },
    { "set_visible_outputs", set_visible_outputs, METH_VARARGS, NULL },
    { "copy_program", copy_program, METH_O, NULL },
    { "code_of_job", code_of_job, METH_O, NULL },
    { "reset", reset_state, METH_O, NULL },
    { "inputs", list_inputs, METH_O, NULL },
    { "call_spec", get_call_spec, METH_O, NULL },
    { "run", (PyCFunction)(void (*)(void))run_program, METH_FASTCALL, NULL },
    { "note_collection", note_collection, METH_VARARGS, NULL },
    { "steps", list_steps, METH_O, NULL },
    { "augment", augment, METH_VARARGS, NULL },
    { 0 },
};
