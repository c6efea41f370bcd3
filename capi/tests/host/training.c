/* Training, from both kinds of memory, on both devices, and when memory runs out. */

#include <math.h>
#include <stdio.h>

#include "../network.h"
#include "support.h"

static dmt_tensor parameters[PARAMETERS];

static dmt_optimizer start_training(size_t bytes, dmt_config config) {
    start(bytes, config);
    OK(make_network(ctx, 1, parameters));
    return NEW(adam_new, parameters, PARAMETERS, 0.1, 0.9, 0.999, 1e-8, 0);
}

/* Gives the last loss. */
static float train(dmt_optimizer optimizer, int steps) {
    batch data;
    uint32_t seed = 7;
    float loss = 0;
    for (int step = 0; step < steps; step++) {
        draw_batch(&data, &seed);
        OK(train_step(ctx, parameters, optimizer, &data, &loss));
    }
    return loss;
}

static void learns_on_the_cpu_device(void) {
    dmt_config config = heap_config(16);
    config.device = DMT_DEVICE_CPU;
    config.threads = 2;
    dmt_optimizer adam = start_training(1 << 16, config);
    float loss = train(adam, 80);

    batch data;
    uint32_t seed = 99;
    int correct = 0;
    for (int i = 0; i < 10; i++) {
        draw_batch(&data, &seed);
        OK(evaluate(ctx, parameters, &data, &correct));
    }
    printf("loss %.3f, and %d of %d new points right\n", loss, correct, 10 * BATCH);
    CHECK(correct >= 9 * BATCH);

    CHECK(report().handles == PARAMETERS + 1 && report().recorded_operations == 0);
    OK(dmt_release(ctx, adam));
    for (int i = 0; i < PARAMETERS; i++) {
        OK(dmt_release(ctx, parameters[i]));
    }
    dmt_report last = report();
    CHECK(last.handles == 0 && last.table_bytes == 0 && last.data_bytes == 0 && last.data_blocks == 0);
}

static void the_reported_sizes_are_the_least(void) {
    static char memory[1 << 16];
    dmt_config config = {.handles = 16, .memory = memory, .memory_bytes = sizeof memory};
    float loss = train(start_training(1 << 16, config), 2);
    dmt_report used = report();

    config.memory_bytes = used.least_memory_bytes;
    CHECK(train(start_training(used.least_buffer_bytes, config), 2) == loss);

    for (int is_buffer_short = 0; is_buffer_short < 2; is_buffer_short++) {
        config.memory_bytes = used.least_memory_bytes - !is_buffer_short;
        dmt_optimizer adam = start_training(used.least_buffer_bytes - is_buffer_short, config);
        batch data;
        uint32_t seed = 7;
        draw_batch(&data, &seed);
        dmt_status status = train_step(ctx, parameters, adam, &data, &loss);
        status = status ? status : train_step(ctx, parameters, adam, &data, &loss);
        FAILS(is_buffer_short ? DMT_TABLES_FULL : DMT_OUT_OF_MEMORY, "enlarge", status);
    }
}

static void a_step_can_be_tried_again_after_any_allocation_fails(void) {
    float expected = train(start_training(1 << 16, heap_config(16)), 2), loss;
    dmt_optimizer adam = start_training(1 << 16, heap_config(16));
    batch data;
    uint32_t seed = 7;
    long failures = 0;
    for (int step = 0; step < 2; step++) {
        draw_batch(&data, &seed);
        for (long granted = 0;; granted++, failures++) {
            allocations_left = granted;
            dmt_status status = train_step(ctx, parameters, adam, &data, &loss);
            if (status == DMT_OK) {
                break;
            }
            FAILS(DMT_OUT_OF_MEMORY, "asked for", status);
        }
    }
    allocations_left = -1;
    CHECK(failures > 10 && loss == expected);
}

static void a_guarded_step_refuses_gradients_that_are_not_finite(void) {
    float expected = train(start_training(1 << 16, heap_config(16)), 2), loss;
    dmt_optimizer adam = start_training(1 << 16, heap_config(16));
    OK(dmt_set_error_if_nonfinite(ctx, adam, true));
    batch data;
    uint32_t seed = 3;
    draw_batch(&data, &seed);
    data.points[0][0] = -INFINITY;
    FAILS(DMT_NOT_FINITE, "not finite", train_step(ctx, parameters, adam, &data, &loss));
    CHECK(train(adam, 2) == expected);

    OK(dmt_set_error_if_nonfinite(ctx, adam, false));
    OK(train_step(ctx, parameters, adam, &data, &loss));
}

void test_training(void) {
    a_guarded_step_refuses_gradients_that_are_not_finite();
    learns_on_the_cpu_device();
    the_reported_sizes_are_the_least();
    a_step_can_be_tried_again_after_any_allocation_fails();
}
