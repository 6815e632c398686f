/* Builds the tables of a plan. Everything lives in the arena of the program's graph. */
#pragma once

#include "daemon/graph/fusion/anchors.h"
#include "proto/plan.pb-c.h"

struct planner {
    const struct program *program;
    const struct fact *facts;
    struct arena *arena;
    GPtrArray *scalars, *buffers, *tensors, *kernels, *steps;

    /* Each maps a size or a prim to its index + 1. */
    GHashTable *scalar_indices, *tensor_indices;
    uint32_t region;
    bool once; /* of the steps that are added next */
};

struct planner *planner_new(const struct program *program, const struct fact *facts);

/* A message in the arena, initialised. */
void *plan_message(struct planner *planner, const ProtobufCMessageDescriptor *descriptor);
#define PLAN_NEW(planner, Type, type) \
    ((Pb__##Type *)plan_message(planner, &pb__##type##__descriptor))

uint32_t plan_size(struct planner *planner, const struct size *size);

/* The scalar of a PRIM_NUMBER. */
uint32_t plan_number(struct planner *planner, const struct prim *number);

/* The tensor of a value that lies in memory. */
uint32_t plan_tensor(struct planner *planner, const struct prim *value);

/* Appends a step, to be filled in. Copies `origins`, an array of node indices. */
Pb__Step *plan_step(struct planner *planner, uint32_t region, const GArray *origins);
void plan_effect(struct planner *planner, const struct prim *effect);

/* Adds the inputs, the outputs and the regions. */
Pb__Plan *plan_finish(struct planner *planner);

/* Adds those of the prim's origins that are missing, if it lies in the region. */
void collect_origins(GArray *origins, const struct prim *prim, uint32_t region);
