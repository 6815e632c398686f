#include "daemon/pool/queue.h"

struct customer {
    uint32_t client;
    GList turn;
    GQueue lanes;
    size_t length;
};

struct lane {
    struct customer *customer;
    GBytes *tag;
    bool urgent;
    GQueue items;
    uint64_t weight; /* of all its items */
};

struct queue {
    GHashTable *customers; /* client -> struct customer, while it has items */
    GQueue turns;
    size_t length, tagged;
    uint64_t arrivals;
};

struct queue *queue_new(void)
{
    struct queue *queue = g_new0(struct queue, 1);
    queue->customers = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return queue;
}

void queue_free(struct queue *queue)
{
    g_assert(queue->length == 0);
    g_hash_table_unref(queue->customers);
    g_free(queue);
}

bool queue_tags_equal(GBytes *a, GBytes *b)
{
    return a && b ? g_bytes_equal(a, b) : a == b;
}

static struct customer *customer_for(struct queue *queue, uint32_t client)
{
    struct customer *customer = g_hash_table_lookup(queue->customers, GUINT_TO_POINTER(client));
    if (customer)
        return customer;
    customer = g_new(struct customer, 1);
    *customer = (struct customer){ .client = client, .turn.data = customer };
    g_hash_table_insert(queue->customers, GUINT_TO_POINTER(client), customer);
    g_queue_push_tail_link(&queue->turns, &customer->turn);
    return customer;
}

static struct lane *lane_for(struct customer *customer, const struct queue_item *item)
{
    for (GList *link = customer->lanes.head; link; link = link->next) {
        struct lane *lane = link->data;
        if (lane->urgent == item->urgent && queue_tags_equal(lane->tag, item->tag))
            return lane;
    }
    struct lane *lane = g_new(struct lane, 1);
    *lane = (struct lane){ customer, item->tag ? g_bytes_ref(item->tag) : NULL, item->urgent,
                           G_QUEUE_INIT, 0 };
    g_queue_push_tail(&customer->lanes, lane);
    return lane;
}

void queue_push(struct queue *queue, struct queue_item *item)
{
    item->lane = lane_for(customer_for(queue, item->client), item);
    item->link = (GList){ .data = item };
    item->arrival = queue->arrivals++;
    g_queue_push_tail_link(&item->lane->items, &item->link);
    item->lane->weight += item->weight;
    item->lane->customer->length++;
    queue->length++;
    queue->tagged += item->tag != NULL;
}

void queue_remove(struct queue *queue, struct queue_item *item)
{
    struct lane *lane = g_steal_pointer(&item->lane);
    struct customer *customer = lane->customer;
    g_queue_unlink(&lane->items, &item->link);
    lane->weight -= item->weight;
    queue->length--;
    queue->tagged -= item->tag != NULL;
    if (g_queue_is_empty(&lane->items)) {
        g_queue_remove(&customer->lanes, lane);
        g_bytes_unref(lane->tag);
        g_free(lane);
    }
    if (--customer->length == 0) {
        g_queue_unlink(&queue->turns, &customer->turn);
        g_hash_table_remove(queue->customers, GUINT_TO_POINTER(customer->client));
    }
}

static bool goes_before(const struct queue_item *a, const struct queue_item *b)
{
    return a->urgent != b->urgent ? a->urgent : a->arrival < b->arrival;
}

struct queue_item *queue_peek(const struct queue *queue,
                              bool (*eligible)(const struct queue_item *item, void *data),
                              void *data)
{
    struct queue_item *best = NULL;
    for (GList *turn = queue->turns.head; turn && !best; turn = turn->next) {
        const struct customer *customer = turn->data;
        for (GList *link = customer->lanes.head; link; link = link->next) {
            struct queue_item *head = ((struct lane *)link->data)->items.head->data;
            if ((!best || goes_before(head, best)) && (!eligible || eligible(head, data)))
                best = head;
        }
    }
    return best;
}

void queue_take(struct queue *queue, struct queue_item *item)
{
    GList *turn = &item->lane->customer->turn;
    g_queue_unlink(&queue->turns, turn);
    g_queue_push_tail_link(&queue->turns, turn);
    queue_remove(queue, item);
}

size_t queue_length(const struct queue *queue)
{
    return queue->length;
}

size_t queue_length_of_tagged(const struct queue *queue)
{
    return queue->tagged;
}

size_t queue_length_of_client(const struct queue *queue, uint32_t client)
{
    struct customer *customer = g_hash_table_lookup(queue->customers, GUINT_TO_POINTER(client));
    return customer ? customer->length : 0;
}

uint64_t queue_weight_of_tag(const struct queue *queue, GBytes *tag)
{
    uint64_t weight = 0;
    for (GList *turn = queue->turns.head; turn; turn = turn->next) {
        const struct customer *customer = turn->data;
        for (GList *link = customer->lanes.head; link; link = link->next) {
            const struct lane *lane = link->data;
            if (queue_tags_equal(lane->tag, tag))
                weight += lane->weight;
        }
    }
    return weight;
}
