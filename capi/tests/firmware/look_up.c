/* Counts the instructions that it takes to find 20 of the 54 tensors of a file. */

#include <demitasse.h>

#include "board.h"

enum { TENSORS = 54, WANTED = 20, LIMIT = 2000000 };

/* The emulator runs an instruction a nanosecond, and the timer counts down at 25 MHz. */
enum { INSTRUCTIONS_PER_TICK = 40, TICK_MASK = 0xffffff, ENABLE_WITH_CORE_CLOCK = 5 };
static volatile struct { uint32_t control, reload, value; } *const timer = (void *)0xe000e010;

static unsigned char buffer[10 * 1024], memory[1024];
static uint64_t file[768];
static char names[TENSORS][sizeof "layers.00.attention.weight"];

static size_t instructions_since(uint32_t start) {
    return ((start - timer->value) & TICK_MASK) * INSTRUCTIONS_PER_TICK;
}

int main(void) {
    static const dmt_config config = {.handles = 48, .memory = memory, .memory_bytes = sizeof memory};
    static const size_t dims[] = {2, 2};
    dmt_context *ctx;
    dmt_tensor zeros, found[WANTED];
    if (dmt_context_new(buffer, sizeof buffer, &config, &ctx, NULL) || dmt_zeros(ctx, DMT_F32, dims, 2, &zeros)) {
        return 1;
    }

    dmt_named items[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        for (size_t at = 0; at < sizeof names[i]; at++) {
            names[i][at] = "layers.00.attention.weight"[at];
        }
        names[i][7] += i / 10;
        names[i][8] += i % 10;
        items[i] = (dmt_named){names[i], zeros};
    }
    const char *wanted[WANTED];
    for (int i = 0; i < WANTED; i++) {
        wanted[i] = names[i * 19 % TENSORS];
    }
    size_t bytes;
    dmt_status status = dmt_safetensors_save(ctx, items, TENSORS, file, sizeof file, &bytes);

    timer->reload = TICK_MASK;
    timer->control = ENABLE_WITH_CORE_CLOCK;
    uint32_t start = timer->value;
    for (int i = 0; i < WANTED && !status; i++) {
        status = dmt_safetensors_borrow(ctx, file, bytes, wanted[i], &found[i]);
    }
    size_t one_by_one = instructions_since(start);

    start = timer->value;
    status = status ? status : dmt_safetensors_borrow_many(ctx, file, bytes, wanted, WANTED, found, WANTED);
    size_t at_once = instructions_since(start);

    print_number("status: ", (size_t)status);
    print_number("instructions for 20 look-ups, one by one: ", one_by_one);
    print_number("instructions for 20 look-ups at once: ", at_once);
    return status || at_once == 0 || at_once > LIMIT || one_by_one > WANTED * at_once;
}
