#include <math.h>
#include <stdio.h>

#include "support.h"

dmt_context *ctx;
dmt_handle made[512];
long allocations_left = -1;
static size_t live_bytes;
static void *buffer;

void check(const char *file, int line, bool condition, const char *text) {
    if (!condition) {
        fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
        exit(1);
    }
}

void check_status(const char *file, int line, dmt_status status, dmt_status expected, const char *words) {
    if (status == DMT_OK && expected == DMT_OK) {
        return;
    }
    char message[256], text[320];
    dmt_error_message(ctx, message, sizeof message);
    snprintf(text, sizeof text, "status %d, expected %d: %s", status, expected, message);
    check(file, line, status == expected && (!words || strstr(message, words)), text);
}

void check_values(const char *file, int line, dmt_tensor x, const double *expected, size_t count) {
    double values[32];
    char text[80];
    dmt_tensor wide;
    CHECK(count <= 32);
    check_status(file, line, dmt_cast(ctx, x, DMT_F64, &wide), DMT_OK, NULL);
    check_status(file, line, dmt_read(ctx, wide, DMT_F64, values, count * sizeof *values), DMT_OK, NULL);
    OK(dmt_release(ctx, wide));
    for (size_t i = 0; i < count; i++) {
        snprintf(text, sizeof text, "element %zu is %g, not %g", i, values[i], expected[i]);
        check(file, line, fabs(values[i] - expected[i]) <= 1e-5 * (1 + fabs(expected[i])), text);
    }
}

dmt_tensor typed(dmt_dtype dtype, const size_t *dims, size_t rank, const double *values, size_t count) {
    dmt_tensor wide, x;
    OK(dmt_from_data(ctx, DMT_F64, dims, rank, values, count * sizeof *values, &wide));
    OK(dmt_cast(ctx, wide, dtype, &x));
    OK(dmt_release(ctx, wide));
    return x;
}

dmt_report report(void) {
    dmt_report now;
    OK(dmt_memory_report(ctx, &now));
    CHECK(now.reserved[0] == 0 && now.reserved[8] == 0);
    return now;
}

static void *allocate(void *user, size_t bytes, size_t alignment) {
    void *block;
    if (allocations_left == 0 || posix_memalign(&block, alignment < sizeof block ? sizeof block : alignment, bytes)) {
        return NULL;
    }
    allocations_left -= allocations_left > 0;
    *(size_t *)user += bytes;
    return block;
}

static void release(void *user, void *block, size_t bytes, size_t alignment) {
    CHECK((uintptr_t)block % alignment == 0);
    *(size_t *)user -= bytes;
    free(block);
}

dmt_config heap_config(size_t handles) {
    return (dmt_config){.handles = handles, .allocate = allocate, .release = release, .user = &live_bytes};
}

static void finish(void) {
    if (ctx) {
        OK(dmt_context_destroy(ctx));
    }
    CHECK(live_bytes == 0);
    free(buffer);
}

void start(size_t bytes, dmt_config config) {
    finish();
    /* At an odd address, and ending with its block so that valgrind sees any write beyond it. */
    buffer = malloc(bytes + 1);
    OK(dmt_context_new((char *)buffer + 1, bytes, &config, &ctx, NULL));
}

int main(void) {
    void (*const tests[])(void) = {
        test_training, test_misuse, test_operations, test_gradients, test_outside, test_files, test_plans, test_windows,
        test_audio, test_store};
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
        start(1 << 18, heap_config(512));
        tests[i]();
    }
    finish();
    return 0;
}
