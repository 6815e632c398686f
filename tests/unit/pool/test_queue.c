#include "daemon/pool/queue.h"
#include "tests/support/support.h"

static bool any(const struct queue_item *item, void *data)
{
    (void)item, (void)data;
    return true;
}

static bool untagged(const struct queue_item *item, void *data)
{
    (void)data;
    return !item->tag;
}

static struct queue *queue_of(struct queue_item *items, size_t count)
{
    struct queue *queue = queue_new();
    for (size_t i = 0; i < count; i++)
        queue_push(queue, &items[i]);
    return queue;
}

/* `expected` has each item's index as a digit. */
static void assert_order(struct queue *queue, const struct queue_item *items,
                         bool (*eligible)(const struct queue_item *, void *), const char *expected)
{
    g_autoptr(GString) order = g_string_new(NULL);
    for (struct queue_item *item; (item = queue_peek(queue, eligible, NULL));) {
        queue_take(queue, item);
        g_string_append_printf(order, "%td", item - items);
    }
    assert_string_equal(order->str, expected);
}

static void clients_take_turns(void **state)
{
    (void)state;
    struct queue_item items[] = { { .client = 1 }, { .client = 1 }, { .client = 1 },
                                  { .client = 2 }, { .client = 2 }, { .client = 3 } };
    struct queue *queue = queue_of(items, COUNT_OF(items));
    assert_int_equal(queue_length_of_client(queue, 1), 3);
    assert_order(queue, items, any, "035142");
    queue_free(queue);
}

static void urgency_counts_only_within_a_client(void **state)
{
    (void)state;
    struct queue_item items[] = { { .client = 1 },
                                  { .client = 2 },
                                  { .client = 2, .urgent = true },
                                  { .client = 2, .urgent = true } };
    struct queue *queue = queue_of(items, COUNT_OF(items));
    assert_order(queue, items, any, "0231");
    queue_free(queue);
}

static void held_items_block_nothing_and_keep_their_order(void **state)
{
    (void)state;
    g_autoptr(GBytes) a = g_bytes_new("a", 1);
    g_autoptr(GBytes) b = g_bytes_new("b", 1);
    struct queue_item items[] = { { .tag = a, .weight = 2 },
                                  { .tag = b, .weight = 1 },
                                  { 0 },
                                  { .tag = a, .weight = 3 },
                                  { 0 },
                                  { 0 } };
    struct queue *queue = queue_of(items, COUNT_OF(items));
    assert_int_equal(queue_weight_of_tag(queue, a), 5);
    queue_remove(queue, &items[4]);
    assert_order(queue, items, untagged, "25");
    assert_order(queue, items, any, "013");
    assert_int_equal(queue_length(queue), 0);
    queue_free(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clients_take_turns),
        cmocka_unit_test(urgency_counts_only_within_a_client),
        cmocka_unit_test(held_items_block_nothing_and_keep_their_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
