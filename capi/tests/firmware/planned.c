/* Trains the network on a Cortex-M4F, from the plan that make_plan.c made on the host. */

#include "../network.h"
#include "board.h"
#include "plan.h"

enum { STEPS = 600, CONTEXT_BYTES = 2048 };

static unsigned char buffer[CONTEXT_BYTES + TABLE_BYTES], memory[MEMORY_BYTES], arena[ARENA_BYTES];

int main(void) {
    static const dmt_config config = {.handles = 16, .memory = memory, .memory_bytes = sizeof memory};
    dmt_context *ctx;
    dmt_tensor parameters[PARAMETERS];
    dmt_optimizer sgd;
    if (dmt_context_new_planned(buffer, sizeof buffer, &config, plan, sizeof plan, arena, sizeof arena, &ctx, NULL)
        || make_network(ctx, 1, parameters) || dmt_sgd_new(ctx, parameters, PARAMETERS, 0.5, &sgd)) {
        return 1;
    }

    batch data;
    uint32_t seed = 7;
    float loss;
    for (int step = 0; step < STEPS; step++) {
        draw_batch(&data, &seed);
        if (train_step(ctx, parameters, sgd, &data, &loss)) {
            return 1;
        }
    }
    print_number("planned arena bytes: ", sizeof arena);
    print_number("last loss in thousandths: ", (size_t)(1000 * loss));
    return loss < 0.2f ? 0 : 1;
}
