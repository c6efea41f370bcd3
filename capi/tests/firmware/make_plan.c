/* Runs on the host: plans the training of planned.c, and prints the plan and its sizes as C. */

#include <stdio.h>

#include "../network.h"

static char buffer[1 << 15], memory[1 << 10], work[1 << 16];

int main(void) {
    dmt_config config = {.handles = 16, .memory = memory, .memory_bytes = sizeof memory};
    dmt_context *ctx;
    dmt_tensor parameters[PARAMETERS];
    dmt_optimizer sgd;
    if (dmt_context_new_planner(buffer, sizeof buffer, &config, work, sizeof work, true, &ctx, NULL)
        || make_network(ctx, 1, parameters) || dmt_sgd_new(ctx, parameters, PARAMETERS, 0.5, &sgd)) {
        return 1;
    }

    static const batch data;
    float loss;
    dmt_plan plan;
    dmt_report report;
    dmt_status status = dmt_try_plan(ctx, &plan);
    while (status == DMT_OK && !plan.data) {
        status = train_step(ctx, parameters, sgd, &data, &loss);
        status = status ? status : dmt_try_plan(ctx, &plan);
    }
    if (status || dmt_memory_report(ctx, &report)) {
        return 1;
    }

    printf("enum { ARENA_BYTES = %zu, TABLE_BYTES = %zu, MEMORY_BYTES = %zu };\n", plan.arena_bytes,
        plan.table_bytes_on_32_bits, report.least_memory_bytes);
    printf("static const unsigned char plan[] = {");
    for (size_t i = 0; i < plan.bytes; i++) {
        printf("%d,", ((const unsigned char *)plan.data)[i]);
    }
    printf("};\n");
    return dmt_context_destroy(ctx);
}
