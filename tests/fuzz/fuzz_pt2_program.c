/* The program of a .pt2 file. Most changes to its bytes would only break the JSON, so values are
 * changed too. */
#include "shared/scope.h"
#include "tests/fuzz/graph.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_graph(data, size, PB__GRAPH_SPEC__SYNTAX__EXPORTED_PROGRAM);
}

struct place {
    json_t *parent, *value;
    const char *key; /* null in an array */
    size_t index;
};

static void list_places(struct place place, GArray *places)
{
    if (place.parent)
        g_array_append_val(places, place);
    const char *key;
    json_t *value;
    json_object_foreach(place.value, key, value)
    {
        list_places((struct place){ place.value, value, key, 0 }, places);
    }
    for (size_t i = 0; i < json_array_size(place.value); i++)
        list_places((struct place){ place.value, json_array_get(place.value, i), NULL, i }, places);
}

static struct place any_place(const GArray *places, GRand *random)
{
    return g_array_index(places, struct place, g_rand_int(random) % places->len);
}

/* Null to remove it. */
static json_t *new_value(struct place place, const GArray *places, GRand *random)
{
    static const json_int_t numbers[] = { -1, 0, 1, 2, 3, 7, INT32_MAX, INT64_MAX, INT64_MIN };
    if (json_is_integer(place.value) && g_rand_boolean(random))
        return json_integer(numbers[g_rand_int(random) % COUNT_OF(numbers)]);
    if (json_is_string(place.value) && g_rand_boolean(random)) {
        char text[1024];
        size_t length = g_strlcpy(text, json_string_value(place.value), sizeof text);
        length = LLVMFuzzerMutate((uint8_t *)text, MIN(length, sizeof text), sizeof text);
        return json_stringn(text, length);
    }
    if (g_rand_int(random) % 8 == 0)
        return NULL;

    /* A value from under the same key is likely to be accepted. */
    struct place other = any_place(places, random);
    for (guint left = g_rand_int(random) % 8 ? places->len : 0;
         left > 0 && g_strcmp0(other.key, place.key) != 0; left--)
        other = any_place(places, random);
    return json_deep_copy(other.value);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    g_autoptr(GArray) places = g_array_new(false, false, sizeof(struct place));
    json_auto_t *program = seed % 8 ? json_loadb((const char *)data, size, 0, NULL) : NULL;
    list_places((struct place){ .value = program }, places);
    if (places->len == 0)
        return LLVMFuzzerMutate(data, size, room);

    struct place place = any_place(places, random);
    json_t *value = new_value(place, places, random);
    if (place.key && value)
        json_object_set_new(place.parent, place.key, value);
    else if (place.key)
        json_object_del(place.parent, place.key);
    else if (value)
        json_array_set_new(place.parent, place.index, value);
    else
        json_array_remove(place.parent, place.index);
    return MIN(json_dumpb(program, (char *)data, room, JSON_COMPACT), room);
}
