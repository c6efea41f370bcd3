/* Planning a training step's memory, and training from the plan. */

#include "../network.h"
#include "support.h"

enum { BUFFER_BYTES = 1 << 15, STEPS = 5 };

static char buffer[BUFFER_BYTES], memory[1 << 16], work[1 << 16], stored[4096];
static dmt_tensor parameters[PARAMETERS];
static dmt_optimizer adam;
static batch data;
static uint32_t seed;

static void set_up(void) {
    seed = 7;
    OK(make_network(ctx, 1, parameters));
    adam = NEW(adam_new, parameters, PARAMETERS, 0.1, 0.9, 0.999, 1e-8, 0);
}

static float train(int steps) {
    float loss = 0;
    while (steps--) {
        draw_batch(&data, &seed);
        OK(train_step(ctx, parameters, adam, &data, &loss));
    }
    return loss;
}

/* Ends `ctx`, and gives the place for the next. */
static dmt_context **anew(void) {
    OK(dmt_context_destroy(ctx));
    return &ctx;
}

static dmt_config config_for(int device) {
    return (dmt_config){.handles = 16, .memory = memory, .memory_bytes = sizeof memory, .device = device, .threads = 1};
}

/* The plan is copied to `stored`, as `work` is used again. */
static dmt_plan make_plan(int device, bool dry_run) {
    dmt_config config = config_for(device);
    dmt_plan plan;
    OK(dmt_context_new_planner(buffer, sizeof buffer, &config, work + 1, sizeof work - 1, dry_run, anew(), NULL));
    set_up();
    while (OK(dmt_try_plan(ctx, &plan)), !plan.data) {
        train(1);
    }
    CHECK(plan.bytes <= sizeof stored);
    plan.data = memcpy(stored, plan.data, plan.bytes);
    return plan;
}

static float loss_without_a_plan(int device) {
    dmt_config config = config_for(device);
    OK(dmt_context_new(buffer, sizeof buffer, &config, anew(), NULL));
    set_up();
    return train(STEPS);
}

static void trains_in_exactly_the_planned_sizes(void) {
    float expected = loss_without_a_plan(DMT_DEVICE_PORTABLE);
    size_t unplanned_bytes = report().least_memory_bytes;
    dmt_plan real = make_plan(DMT_DEVICE_PORTABLE, false), plan = make_plan(DMT_DEVICE_PORTABLE, true), read;
    CHECK(plan.bytes == real.bytes && plan.arena_bytes == real.arena_bytes);
    FAILS(DMT_ARGUMENT, "plans once", dmt_try_plan(ctx, &read));
    OK(dmt_plan_read(plan.data, plan.bytes, &read, NULL));
    CHECK(memcmp(&read, &plan, sizeof plan) == 0 && plan.table_bytes_on_32_bits < plan.table_bytes);

    /* After a dry run, all that the memory has held is what the plan leaves out. */
    dmt_config config = config_for(DMT_DEVICE_PORTABLE);
    config.memory_bytes = report().least_memory_bytes;
    CHECK(plan.arena_bytes + config.memory_bytes < unplanned_bytes);
    char *arena = malloc(plan.arena_bytes);
#define PLANNED(bytes, plan_bytes, arena, arena_bytes, out) \
    dmt_context_new_planned(buffer, bytes, &config, plan.data, plan_bytes, arena, arena_bytes, out, NULL)
    OK(PLANNED(sizeof buffer, plan.bytes, arena, plan.arena_bytes, anew()));
    size_t bytes = report().least_buffer_bytes + plan.table_bytes;

    CHECK(PLANNED(bytes - 1, plan.bytes, arena, plan.arena_bytes, anew()) == DMT_TABLES_FULL);
    CHECK(PLANNED(bytes, plan.bytes - 1, arena, plan.arena_bytes, &ctx) == DMT_FORMAT);
    CHECK(PLANNED(bytes, plan.bytes, arena, plan.arena_bytes - 1, &ctx) == DMT_OUT_OF_MEMORY);
    CHECK(PLANNED(bytes, plan.bytes, NULL, plan.arena_bytes, &ctx) == DMT_NULL_POINTER);
    CHECK(PLANNED(bytes, plan.bytes, memory, plan.arena_bytes, &ctx) == DMT_ARGUMENT);
    OK(PLANNED(bytes, plan.bytes, arena, plan.arena_bytes, &ctx));
    set_up();
    CHECK(train(STEPS - 1) > 0);

    /* A block that is not in the plan, and a step that stops at a bad label. */
    dmt_tensor extra;
    FAILS(DMT_OUT_OF_MEMORY, "off the plan", dmt_arange(ctx, DMT_F32, 0, 1001, 1, &extra));
    float loss;
    data.labels[0] = CLASSES;
    FAILS(DMT_INDEX, NULL, train_step(ctx, parameters, adam, &data, &loss));
    OK(dmt_restart_plan(ctx));
    CHECK(train(1) == expected);
    FAILS(DMT_ARGUMENT, "dmt_context_new_planner", dmt_try_plan(ctx, &read));
    start(BUFFER_BYTES, heap_config(16));
    free(arena);
}

static void a_real_run_plans_the_cpu_device(void) {
    float expected = loss_without_a_plan(DMT_DEVICE_CPU);
    dmt_plan plan = make_plan(DMT_DEVICE_CPU, false);
    dmt_config config = config_for(DMT_DEVICE_CPU);
    char *arena = malloc(plan.arena_bytes);
    OK(PLANNED(sizeof buffer, plan.bytes, arena, plan.arena_bytes, anew()));
    set_up();
    CHECK(train(STEPS) == expected);
    start(BUFFER_BYTES, heap_config(16));
    free(arena);
}

static void what_cannot_be_planned_is_refused(void) {
    dmt_plan plan;
    const char *reason;
    FAILS(DMT_ARGUMENT, "dmt_context_new_planned", dmt_restart_plan(ctx));
    CHECK(dmt_plan_read("no plan", 7, &plan, &reason) == DMT_FORMAT && strstr(reason, "damaged"));
    CHECK(dmt_plan_read(NULL, 32, &plan, NULL) == DMT_NULL_POINTER);
    CHECK(dmt_plan_read(stored, 32, NULL, NULL) == DMT_NULL_POINTER);

    dmt_config config = config_for(DMT_DEVICE_CPU);
#define PLANNER(work, work_bytes, out) \
    dmt_context_new_planner(buffer, sizeof buffer, &config, work, work_bytes, true, out, &reason)
    CHECK(PLANNER(work, sizeof work, anew()) == DMT_ARGUMENT && strstr(reason, "real run"));
    config.device = DMT_DEVICE_PORTABLE;
    CHECK(PLANNER(buffer, sizeof buffer, &ctx) == DMT_ARGUMENT && strstr(reason, "overlap"));
    OK(PLANNER(work, 64, &ctx));
    set_up();
    FAILS(DMT_OUT_OF_MEMORY, "work memory", dmt_try_plan(ctx, &plan));

    OK(PLANNER(work, sizeof work, anew()));
    dmt_status status;
    while ((status = dmt_try_plan(ctx, &plan)) == DMT_OK) {
        CHECK(!plan.data && NEW(arange, DMT_F32, 0, 4, 1));
    }
    FAILS(DMT_ARGUMENT, "did not settle", status);
}

void test_plans(void) {
    trains_in_exactly_the_planned_sizes();
    a_real_run_plans_the_cpu_device();
    what_cannot_be_planned_is_refused();
}
