/* Keeps the network and its optimiser in emulated flash, through a power cut. */

#include "../flash.h"
#include "../network.h"
#include "board.h"

enum { PAINT = 0x5a5a5a5a, STACK_WORDS = 2048 };

extern uint32_t stack_top[];

static unsigned char buffer[6 * 1024], memory[10 * 1024];
static chip flash;
static dmt_context *ctx;
static dmt_store store;
static dmt_named items[PARAMETERS + 1] = {{"w1", 0}, {"b1", 0}, {"w2", 0}, {"b2", 0}, {"sgd", 0}};
static dmt_tensor parameters[PARAMETERS];
static batch data;

static bool start(uint64_t seed) {
    static const dmt_config config = {.handles = 16, .memory = memory, .memory_bytes = sizeof memory};
    dmt_flash driver = driver_of(&flash);
    flash.is_off = false;
    bool failed = (ctx && dmt_context_destroy(ctx)) || dmt_context_new(buffer, sizeof buffer, &config, &ctx, NULL)
        || make_network(ctx, seed, parameters)
        || dmt_sgd_new(ctx, parameters, PARAMETERS, 0.5, &items[PARAMETERS].handle)
        || dmt_store_open(ctx, &driver, "signs", 5, &store);
    for (int i = 0; i < PARAMETERS; i++) {
        items[i].handle = parameters[i];
    }
    return !failed;
}

static bool train(float *loss) {
    return train_step(ctx, parameters, items[PARAMETERS].handle, &data, loss) == DMT_OK;
}

static dmt_status save(void) {
    return dmt_store_save(ctx, &store, items, PARAMETERS + 1);
}

static dmt_status load(void) {
    bool found = false;
    dmt_status status = dmt_store_load(ctx, &store, items, PARAMETERS + 1, &found);
    return status == DMT_OK && !found ? DMT_NOT_FOUND : status;
}

static dmt_status save_and_load_bytes(void) {
    bool found;
    dmt_status status = dmt_store_save_bytes(ctx, &store, &data, sizeof data);
    return status ? status : dmt_store_load_bytes(ctx, &store, &data, sizeof data, &found);
}

/* Paints the free stack, and counts what `call` takes of it. */
static bool measure(const char *label, dmt_status (*call)(void), size_t most_bytes) {
    volatile uint32_t *top, *bottom = (uint32_t *)((uintptr_t)stack_top - 4 * STACK_WORDS), *word;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (word = bottom; word < top; word++) {
        *word = PAINT;
    }
    dmt_status status = call();
    for (word = bottom; *word == PAINT; word++) {
    }
    size_t bytes = 4 * (size_t)(top - word);
    print_number(label, bytes);
    return status == DMT_OK && bytes <= most_bytes;
}

int main(void) {
    uint32_t seed = 7;
    float loss, unbroken, resumed;
    draw_batch(&data, &seed);
    if (!start(1) || !train(&loss) || !measure("stack bytes of a save: ", save, 4600) || !train(&unbroken)) {
        return 1;
    }
    flash.steps_left = 50;
    if (save() != DMT_IO || !start(2) || !measure("stack bytes of a load: ", load, 5900) || !train(&resumed)) {
        return 1;
    }
    return resumed != unbroken || resumed == loss || !measure("stack bytes for plain bytes: ", save_and_load_bytes, 1950)
        || flash.was_misused;
}
