/* Waiting work. Clients take turns; within a client, urgent items go first and then the oldest.
 *
 * Items with a tag may be held back together, so each tag has a lane of its own and a search
 * looks only at the head of each lane. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Embedded in what waits. */
struct queue_item {
    uint32_t client;
    GBytes *tag; /* or null */
    uint32_t weight;
    bool urgent;

    /* The queue's own. */
    GList link;
    struct lane *lane; /* null unless it is queued */
    uint64_t arrival;
};

struct queue;

struct queue *queue_new(void);
void queue_free(struct queue *queue);

void queue_push(struct queue *queue, struct queue_item *item);
void queue_remove(struct queue *queue, struct queue_item *item);

/* The next item in turn that `eligible`, if given, accepts; or null. It stays queued. */
struct queue_item *queue_peek(const struct queue *queue,
                              bool (*eligible)(const struct queue_item *item, void *data),
                              void *data);

/* Removes the item and ends its client's turn. */
void queue_take(struct queue *queue, struct queue_item *item);

size_t queue_length(const struct queue *queue);
size_t queue_length_of_tagged(const struct queue *queue);
size_t queue_length_of_client(const struct queue *queue, uint32_t client);
uint64_t queue_weight_of_tag(const struct queue *queue, GBytes *tag);

bool queue_tags_equal(GBytes *a, GBytes *b);
