/* Generates a kernel for each of several powers, has them compiled side by side, and calls each as
 * soon as it is ready. Run it twice: the second time they all come from the cache.
 *
 *     cc kernels.c $(pkg-config --cflags --libs compiled) -o kernels && ./kernels */
#include <compiled.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

static int exponents[] = { 2, 3, 5, 8 };

static void require(bool succeeded, const compiled_error *error)
{
    if (succeeded)
        return;
    fprintf(stderr, "kernels: %s\n", error->message);
    exit(EXIT_FAILURE);
}

static compiled_job *submit_power(compiled_client *client, int exponent, compiled_error *error)
{
    char source[256];
    snprintf(source, sizeof source,
             "double power(double x) {\n"
             "    double y = 1;\n"
             "    for (int i = 0; i < %d; i++)\n"
             "        y *= x;\n"
             "    return y;\n"
             "}\n",
             exponent);
    const compiled_kernel kernel = {
        .source = source,
        .flags = (const char *[]){ "-O2", NULL },
        .entries = (const char *[]){ "power", NULL },
    };
    return compiled_submit_kernel(client, &kernel, error);
}

static void call_power(compiled_job *job)
{
    compiled_error error;
    compiled_module *module = compiled_load(job, &error);
    require(module != NULL, &error);
    double (*power)(double) = compiled_module_symbol(module, "power", &error);
    require(power != NULL, &error);

    const int *exponent = compiled_job_data(job);
    printf("3^%d = %g (%s)\n", *exponent, power(3), compiled_job_source(job));
    compiled_module_free(module);
    compiled_job_free(job);
}

int main(void)
{
    const size_t count = sizeof exponents / sizeof *exponents;
    compiled_error error;
    compiled_client *client = compiled_connect(NULL, &error);
    require(client != NULL, &error);

    for (size_t i = 0; i < count; i++) {
        compiled_job *job = submit_power(client, exponents[i], &error);
        require(job != NULL, &error);
        compiled_job_set_data(job, &exponents[i]);
    }

    /* A program without an event loop would wait in compiled_next_finished instead. */
    struct pollfd ready = { compiled_descriptor(client, &error), POLLIN, 0 };
    require(ready.fd >= 0, &error);
    for (size_t open = count; open > 0;) {
        poll(&ready, 1, -1);
        for (compiled_job *job; (job = compiled_next_finished(client, 0)); open--)
            call_power(job);
    }
    compiled_disconnect(client);
    return EXIT_SUCCESS;
}
