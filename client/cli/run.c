/* compilectl run: runs a graph on tensors from safetensors files. */
#include "client/cli/graph_input.h"
#include "client/cli/profile.h"
#include "client/cli/safetensors.h"
#include "client/run/layout.h"
#include "client/run/program.h"

struct session {
    compiled_program *program;
    const compiled_signature *signature;
    compiled_host host;
    GHashTable *tensors;
    compiled_value *inputs, *outputs;
};

static void release_outputs(struct session *session)
{
    for (size_t i = 0; session->outputs && i < session->signature->output_count; i++)
        compiled_value_release(&session->outputs[i]);
}

static void session_release(struct session *session)
{
    release_outputs(session);
    g_free(session->inputs);
    g_free(session->outputs);
    g_hash_table_unref(session->tensors);
    compiled_program_free(session->program);
}

static compiled_program *load_program(struct cli *cli, struct error *err)
{
    unsigned region = 0;
    if (!cli_index(cli, "region", &region, err))
        return NULL;
    AUTO_RUNNABLE compiled_program *whole =
        program_load(cli_artifact_of_file(cli, cli->arguments[0], err), err);
    if (whole && whole->residents && !artifact_needs_no_callback(whole->artifact, err)) {
        error_prefix(err, "%s", cli->arguments[0]);
        return NULL;
    }
    if (!whole || !cli_value(cli, "region"))
        return TAKE(whole);
    return compiled_program_region(whole, region, public_error(err));
}

/* An attribute may also go by its node's name, which has underscores for the dots of its path. */
static const DLTensor *find_tensor(GHashTable *tensors, const char *name)
{
    g_autofree char *flat = g_strdelimit(g_strdup(name), ".", '_');
    const DLTensor *tensor = g_hash_table_lookup(tensors, name);
    return tensor ? tensor : g_hash_table_lookup(tensors, flat);
}

static char *names_in(GHashTable *tensors)
{
    unsigned count;
    g_autofree char **names = (char **)g_hash_table_get_keys_as_array(tensors, &count);
    return count > 0 ? g_strjoinv(", ", names) : g_strdup("none");
}

static bool read_inputs(struct session *session, const char *const *paths, struct error *err)
{
    for (const char *const *path = paths; *path; path++) {
        if (!safetensors_read(*path, session->tensors, err))
            return false;
    }
    g_autoptr(GString) missing = g_string_new(NULL);
    for (size_t i = 0; i < session->signature->input_count; i++) {
        const compiled_port *port = &session->signature->inputs[i];
        const DLTensor *tensor = find_tensor(session->tensors, port->name);
        const char *unusable = tensor ? safetensors_unusable(tensor) : NULL;
        if (unusable)
            return error_set(err, ERR_INPUT, "--inputs: tensor %s: %s", port->name, unusable);
        if (tensor)
            session->inputs[i] = (compiled_value){ .kind = COMPILED_TENSOR, .tensor = *tensor };
        else if (port->kind != COMPILED_NONE)
            g_string_append_printf(missing, "%s%s", missing->len > 0 ? ", " : "", port->name);
    }
    if (missing->len == 0)
        return true;
    if (!*paths)
        return error_set(err, ERR_USAGE, "give --inputs FILE, with the tensors %s", missing->str);
    g_autofree char *found = names_in(session->tensors);
    return error_set(err, ERR_INPUT, "--inputs has no tensor named %s; it has: %s", missing->str,
                     found);
}

/* A number is stored as a 0-d tensor. A boolean is the low byte of its integer. */
static DLTensor as_tensor(compiled_value *value)
{
    if (value->kind == COMPILED_TENSOR)
        return value->tensor;
    bool real = value->kind == COMPILED_REAL;
    enum dtype dtype = real ? DTYPE_F64 : value->kind == COMPILED_BOOLEAN ? DTYPE_BOOL : DTYPE_I64;
    return (DLTensor){
        .data = real ? (void *)&value->real : &value->integer,
        .device = { kDLCPU, 0 },
        .dtype = dtype_to_dlpack(dtype_def(dtype)),
    };
}

static void add_values(GArray *tensors, const compiled_port *ports, compiled_value *values,
                       size_t count, bool only_written)
{
    for (size_t i = 0; i < count; i++) {
        struct named_tensor tensor = { ports[i].name, as_tensor(&values[i]) };
        if (values[i].kind != COMPILED_NONE && (ports[i].written || !only_written))
            g_array_append_val(tensors, tensor);
    }
}

static bool write_tensors(const char *path, const GArray *tensors, struct error *err)
{
    return !path ||
           safetensors_write(path, (struct named_tensor *)tensors->data, tensors->len, err);
}

static bool write_results(const struct cli *cli, const struct session *session, struct error *err)
{
    const compiled_signature *signature = session->signature;
    g_autoptr(GArray) outputs = g_array_new(false, false, sizeof(struct named_tensor));
    g_autoptr(GArray) changed = g_array_new(false, false, sizeof(struct named_tensor));
    add_values(outputs, signature->outputs, session->outputs, signature->output_count, false);
    add_values(changed, signature->inputs, session->inputs, signature->input_count, true);
    for (size_t i = 0; i < signature->state_count; i++) {
        compiled_value value = compiled_program_state(session->program, i);
        add_values(changed, &signature->state[i], &value, 1, true);
    }
    return write_tensors(cli_value(cli, "outputs"), outputs, err) &&
           write_tensors(cli_value(cli, "changed"), changed, err);
}

static bool run_once(struct session *session, struct error *err)
{
    const compiled_signature *signature = session->signature;
    release_outputs(session);
    return compiled_run(session->program, &session->host, session->inputs, signature->input_count,
                        session->outputs, signature->output_count, public_error(err));
}

static bool check_outputs(const struct cli *cli, struct error *err)
{
    const char *paths[] = { cli_value(cli, "outputs"), cli_value(cli, "changed") };
    if (!paths[0] && !paths[1])
        return cli_flag(cli, "profile") ||
               error_set(err, ERR_USAGE, "give --outputs FILE or --profile");
    if (g_strcmp0(paths[0], paths[1]) == 0)
        return error_set(err, ERR_USAGE, "--outputs and --changed need a file each");
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (!cli_check_output(paths[i], (const char *const *)cli->arguments, err) ||
            !cli_check_output(paths[i], cli_values(cli, "inputs"), err))
            return false;
    }
    return true;
}

static bool run_graph(struct cli *cli, struct error *err)
{
    unsigned threads = 0, repeats = 0;
    if (!cli_count(cli, "threads", &threads, err) || !cli_count(cli, "repeat", &repeats, err) ||
        !check_outputs(cli, err))
        return false;

    CLEANUP(session_release)
    struct session session = {
        .program = load_program(cli, err),
        .host = { .threads = MIN(threads, g_get_num_processors()), .copy_inputs = true },
        .tensors = safetensors_table_new(),
    };
    if (!session.program)
        return false;
    const compiled_signature *signature = session.signature = &session.program->signature;
    session.inputs = g_new0(compiled_value, signature->input_count);
    session.outputs = g_new0(compiled_value, signature->output_count);

    AUTO_PROFILE struct profile *profile =
        cli_flag(cli, "profile") ? profile_attach(session.program->artifact, &session.host) : NULL;
    if (!read_inputs(&session, cli_values(cli, "inputs"), err) || !run_once(&session, err) ||
        !write_results(cli, &session, err))
        return false;

    if (profile) {
        profile_end_first_run(profile);
        repeats = MAX(repeats, 1);
    }
    for (unsigned i = 0; i < repeats; i++) {
        if (!run_once(&session, err))
            return error_prefix(err, "repeat %u", i + 1);
    }
    if (profile)
        profile_print(profile, repeats, cli->json);
    return true;
}

static const struct cli_option options[] = {
    { "inputs", 'i', "FILE", "tensors by placeholder or attribute name; may be repeated" },
    { "outputs", 'o', "FILE", "where to write the outputs, named 0, 1, ..." },
    { "changed", 0, "FILE", "where to write the inputs and state that the graph changed" },
    { "profile", 0, NULL, "run again, and total time and bytes by kernel and by annotation" },
    { "repeat", 0, "N", "run N more times after the outputs are written" },
    { "region", 0, "N", "run only this region; `explain GRAPH` lists them" },
    { "threads", 0, "N", "use at most N threads" },
    { 0 },
};

const struct cli_command run_command = {
    .name = "run",
    .usage = "GRAPH --inputs IN.safetensors --outputs OUT.safetensors [--profile]",
    .summary = "compile a graph and run it",
    .details =
        "GRAPH may also be a .pt2 file, or an artifact from `submit -o`, which needs no daemon.\n"
        "A symbolic size is a 0-d i64 tensor. Outputs that are None are left out.",
    .options = { options, graph_options, target_options },
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_graph,
};
