/* Prints the five likeliest ImageNet classes of an image, given as 224 x 224 RGB bytes.
 *
 *     python classify.py && cc classify.c $(pkg-config --cflags --libs compiled) -o classify
 *     convert cat.jpg -resize '224x224!' rgb:- | ./classify classifier.artifact */
#include <compiled_run.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SIDE = 224
};

static void fail(const char *message)
{
    fprintf(stderr, "classify: %s\n", message);
    exit(EXIT_FAILURE);
}

static const void *elements(const compiled_value *value)
{
    return (const char *)value->tensor.data + value->tensor.byte_offset;
}

int main(int argc, char **argv)
{
    static uint8_t pixels[SIDE][SIDE][3];
    if (argc != 2 || fread(pixels, sizeof pixels, 1, stdin) != 1)
        fail("usage: classify ARTIFACT < RGB_BYTES");
    compiled_value image = {
        .kind = COMPILED_TENSOR,
        .keyword = "image",
        .tensor = { .data = pixels,
                    .device = { kDLCPU, 0 },
                    .ndim = 3,
                    .dtype = { kDLUInt, 8, 1 },
                    .shape = (int64_t[]){ SIDE, SIDE, 3 } },
    };

    compiled_error error;
    compiled_value top[2];
    compiled_program *program = compiled_program_open(argv[1], &error);
    if (!program || !compiled_run(program, NULL, &image, 1, top, 2, &error))
        fail(error.message);
    const float *chances = elements(&top[0]);
    const int64_t *classes = elements(&top[1]);
    for (int i = 0; i < top[0].tensor.shape[0]; i++)
        printf("%d %.4f\n", (int)classes[i], chances[i]);

    compiled_value_release(&top[0]);
    compiled_value_release(&top[1]);
    compiled_program_free(program);
    return EXIT_SUCCESS;
}
