#include "tests/support/caches.h"

struct scene {
    struct sandbox *box;
    struct cache *cache;
};

static int scene_setup(void **state)
{
    struct scene *scene = g_new(struct scene, 1);
    sandbox_setup((void **)&scene->box);
    scene->cache = open_cache(scene->box, 10 * MEGABYTE);
    *state = scene;
    return 0;
}

static int scene_teardown(void **state)
{
    g_autofree struct scene *scene = *state;
    cache_close(scene->cache);
    return sandbox_teardown((void **)&scene->box);
}

static void restart(struct scene *scene)
{
    cache_close(scene->cache);
    scene->cache = open_cache(scene->box, 10 * MEGABYTE);
}

static const struct key *key_of(struct scene *scene, const char *part, const char *value)
{
    struct key *key = key_new("test");
    key_add_string(key, "constant", "the same\nevery time");
    key_add_string(key, part, value);
    key_seal(key);
    return sandbox_own(scene->box, key, (GDestroyNotify)key_free);
}

#define RECORD(scene, label, ...) record(scene, label, (struct job_record){ __VA_ARGS__ })

static void record(struct scene *scene, const char *label, struct job_record ended)
{
    Pb__Job job = PB__JOB__INIT;
    job.kind = "test";
    job.label = (char *)label;
    ended.job = &job;
    history_record(scene->cache, &ended);
}

static const char *text_of(struct scene *scene, const json_t *value)
{
    return sandbox_own(scene->box, json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY), free);
}

static const char *why(struct scene *scene, const char *subject, const char *member)
{
    struct error err;
    json_auto_t *report = history_why(scene->cache, subject, &err);
    assert_ok(report, err);
    return text_of(scene, json_object_get(report, member));
}

/* With ' for ", to be readable. */
static const char *changes(struct scene *scene, const char *part, const char *old, const char *new)
{
    RECORD(scene, "a.c", .key = key_of(scene, part, old));
    RECORD(scene, "a.c", .key = key_of(scene, part, new));
    return g_strdelimit((char *)why(scene, NULL, "changes"), "\"", '\'');
}

static void a_change_is_named_with_both_values(void **state)
{
    assert_string_equal(changes(*state, "compiler", "gcc", "clang"),
                        "[{'part':'compiler','old':['gcc'],'new':['clang']}]");
    assert_string_equal(changes(*state, "flags", "-g\n-O2\n-Wall\n", "-g\n-O3\n-Wall\n"),
                        "[{'part':'flags','line':2,'old':['-O2'],'new':['-O3']}]");
    assert_string_equal(changes(*state, "flags", "-g\n-O2\n", "-DA\n-g\n-O2\n-DB\n"),
                        "[{'part':'flags','line':1,'old':[],'new':['-DA','-DB']}]");
    assert_string_equal(changes(*state, "flags", "-DA\n-UA\n", "-UA\n-DA\n"),
                        "[{'part':'flags','line':1,'old':['-DA','-UA'],'new':['-UA','-DA']}]");
    assert_string_equal(changes(*state, "variable CPATH", "/a", NULL),
                        "[{'part':'variable CPATH','old':['/a'],'new':[]}]");
}

static void long_and_binary_values_are_cut_to_the_point(void **state)
{
    struct scene *scene = *state;
    g_autofree char *padding = g_strnfill(100000, '_');
    const char *shown =
        changes(scene, "graph", sandbox_printf(scene->box, "%s[4, 8]%s", padding, padding),
                sandbox_printf(scene->box, "%s[4, 16]%s", padding, padding));
    assert_contains(shown, "[4, 8]");
    assert_contains(shown, "[4, 16]");
    assert_true(strlen(shown) < 500);
    assert_contains(changes(scene, "object", "\xff\x01", "\xff\x02\x03"), "(3 bytes, digest ");
}

static void secrets_are_neither_shown_nor_stored(void **state)
{
    static const char *const parts[][3] = {
        { "variable HF_TOKEN", "hunter2", "hunter3" },
        { "flags", "-DDB_PASSWORD=hunter2\n", "-DDB_PASSWORD=hunter3\n" },
        { "flags", "-Wp,-DA=1,-DAPI_TOKEN=hunter2\n", "-Wp,-DA=1,-DAPI_TOKEN=hunter3\n" },
        { "flags", "-Wp,-D,API_TOKEN=hunter2\n", "-Wp,-D,API_TOKEN=hunter3\n" },
        { "flags", "-Xpreprocessor\n-Dsecret=hunter2\n", "-Xpreprocessor\n-Dsecret=hunter3\n" },
        { "flags", "--define-macro=KEY=hunter2\n", "--define-macro KEY=hunter3\n" },
        { "flags", "-D\nTOKEN hunter2\n", "-D TOKEN=hunter3\n" },
        { "flags", "-DTOKEN(x)=hunter2\n", "-DTOKEN hunter3\n" },
        { "flags", "-Xclang\n-D\n-Xclang\nTOKEN(x)=hunter2\n", "-Wp,-D\n-Wp,TOKEN hunter3\n" },
        { "flags", "-Xpreprocessor\n-D\n-Xpreprocessor\nKEY hunter2\n", "-DKEY =hunter3\n" },
        { "source", "#define /* new */ TOKEN hunter2\n", "char key[32] = \"hunter3\";\n" },
        { "flags", "-DURL=ftp://hunter2@a?key=hunter2\n", "-DURL=ftp://hunter3:key=x@a\n" },
        { "flags", "-DSETTINGS={\"token\": \"hunter2\"}\n", "-Wl,--defsym=KEY=hunter3\n" },
        { "source", "#define API_KEY \"hunter2\"\n", "# define API_KEY \\\n hunter3\nint x;\n" },
        { "source", "char password[] = \"hunter2\";\n", "char *password = \"hunter3\";\n" },
        { "variable CCC_OVERRIDE_OPTIONS", "+-O2 +-DKEY=hunter2", "+-O2 +-DKEY=hunter3" },
        { "variable PROXY", "http://me:hunter2@proxy", "http://me:hunter3@proxy" },
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *shown = changes(*state, parts[i][0], parts[i][1], parts[i][2]);
        assert_contains(shown, parts[i][0]);
        assert_contains(shown, "(hidden ");
        assert_null(strstr(shown, "hunter"));

        /* The next comparison shows what was stored. */
        RECORD(*state, "a.c", .key = key_of(*state, "other", ""));
        assert_null(strstr(why(*state, NULL, "changes"), "hunter"));
    }
}

static void code_that_only_mentions_a_key_is_shown(void **state)
{
    const char *shown =
        changes(*state, "source", "int key = find(token, 1);\n", "int key = find(token, 2);\n");
    assert_contains(shown, "int key = find(token, 2);");
}

static void each_kind_of_miss_has_its_reason(void **state)
{
    const struct key *key = key_of(*state, "source", "int x;");
    Pb__Failure failure = PB__FAILURE__INIT;
    failure.message = "cc failed";

    RECORD(*state, "a.c", .key = key, .failure = &failure);
    assert_contains(why(*state, "a.c", "reason"), "first");
    assert_contains(why(*state, "a.c", "error"), "cc failed");
    RECORD(*state, "a.c", .key = key);
    assert_contains(why(*state, "a.c", "reason"), "failed last time");
    RECORD(*state, "a.c", .key = key);
    assert_contains(why(*state, "a.c", "reason"), "evicted");
    RECORD(*state, "a.c", .key = key, .change = "a.h changed");
    assert_contains(why(*state, "a.c", "reason"), "a.h changed");
    RECORD(*state, "a.c", .key = key, .uncached_reason = "it uses the time");
    assert_contains(why(*state, "a.c", "reason"), "it uses the time");
    RECORD(*state, "b\xff.c", .key = key_of(*state, "source", "int y;"));
    assert_contains(why(*state, NULL, "reason"), "before it was a.c");
}

static void a_miss_is_compared_with_the_last_use_of_its_label(void **state)
{
    const struct key *last = key_of(*state, "flags", "-O3");
    RECORD(*state, "src/a.c", .key = key_of(*state, "flags", "-O0"));
    RECORD(*state, "src/a.c", .key = key_of(*state, "flags", "-O1"), .source = PB__SOURCE__CACHE);
    RECORD(*state, "b.c", .key = key_of(*state, "flags", "-O2"));
    restart(*state);
    RECORD(*state, "src/a.c", .key = last);
    RECORD(*state, "b.c", .key = key_of(*state, "flags", "-Os"));

    g_autofree char *prefix = g_strndup(digest_text(&last->digest).text, 8);
    const char *subjects[] = { "src/a.c", "a.c", "/home/src/a.c", prefix };
    for (size_t i = 0; i < COUNT_OF(subjects); i++)
        assert_contains(why(*state, subjects[i], "changes"), "\"old\":[\"-O1\"],\"new\":[\"-O3\"]");
    struct error err;
    assert_null(history_why(((struct scene *)*state)->cache, "c.c", &err));
    assert_int_equal(err.code, ERR_NOT_FOUND);
}

static void stages_are_explained_under_their_job(void **state)
{
    const struct key *job = key_of(*state, "graph", "text");
    RECORD(*state, "code", .key = key_of(*state, "shapes", "x: f32[4]"), .parent = job);
    RECORD(*state, "earlier", .key = key_of(*state, "unit", "0"), .parent = job);
    RECORD(*state, "g.txt", .key = job);
    RECORD(*state, "code", .key = key_of(*state, "shapes", "x: f32[8]"), .parent = job);
    RECORD(*state, "g.txt", .key = job);
    const char *stages = why(*state, NULL, "stages");
    assert_contains(stages, "\"old\":[\"x: f32[4]\"],\"new\":[\"x: f32[8]\"]");
    assert_null(strstr(stages, "earlier"));
}

static void counters_survive_and_hits_push_out_no_miss(void **state)
{
    struct scene *scene = *state;
    const struct key *key = key_of(scene, "source", "int x;");
    RECORD(scene, "a.c", .key = key);
    for (int i = 0; i < 5000; i++)
        RECORD(scene, "a.c", .key = key, .source = PB__SOURCE__CACHE, .cost_us = 110,
               .elapsed_us = 10);
    history_count(scene->cache, "crashes");
    assert_int_equal(counter(scene->cache, "hits"), 5000);
    restart(scene);

    assert_int_equal(counter(scene->cache, "hits"), 5000);
    assert_int_equal(counter(scene->cache, "misses"), 1);
    assert_int_equal(counter(scene->cache, "time_saved_us"), 500000);
    assert_int_equal(counter(scene->cache, "crashes"), 1);
    assert_contains(why(scene, NULL, "reason"), "first");
    assert_string_equal(why(scene, NULL, "hits_since"), "320"); /* all that this size keeps */
}

static void the_history_is_written_unasked(void **state)
{
    struct scene *scene = *state;
    AUTO_CACHE struct cache *onlooker = open_cache(scene->box, 10 * MEGABYTE);
    RECORD(scene, "a.c", .key = key_of(scene, "source", ""));
    WAIT_UNTIL(counter(onlooker, "misses") == 1);
    json_auto_t *recent = history_recent(onlooker, NULL);
    assert_contains(text_of(scene, recent), "\"label\":\"a.c\",\"source\":\"compiled\"");
}

#define scene_test(test) cmocka_unit_test_setup_teardown(test, scene_setup, scene_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_change_is_named_with_both_values),
        scene_test(long_and_binary_values_are_cut_to_the_point),
        scene_test(secrets_are_neither_shown_nor_stored),
        scene_test(code_that_only_mentions_a_key_is_shown),
        scene_test(each_kind_of_miss_has_its_reason),
        scene_test(a_miss_is_compared_with_the_last_use_of_its_label),
        scene_test(stages_are_explained_under_their_job),
        scene_test(counters_survive_and_hits_push_out_no_miss),
        scene_test(the_history_is_written_unasked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
