/* The caller's own memory, and DLPack. */

#include <pthread.h>

#include "support.h"

/* The fields that every version of the versioned struct starts with. NumPy's check covers the rest. */
struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
};

static float numbers[8] = {0, 1, 2, 3, 4, 5, 6, 7};
static int releases;

static void count_release(void *user) {
    ++*(int *)user;
}

static const dmt_memory MEMORY = {.data = numbers, .bytes = sizeof numbers, .release = count_release, .user = &releases};
static const dmt_layout LAYOUT = {DMT_F32, 2, {2, 2}, {-1, 4}, 2};

static void *delete(void *managed) {
    ((struct DLManagedTensorVersioned *)managed)->deleter(managed);
    return NULL;
}

static void layouts(void) {
    dmt_tensor x = NEW(wrap, &MEMORY, &LAYOUT), out;
    HOLDS(x, 2, 6, 1, 5);
    dmt_tensor row = NEW(select, x, 0, 1);
    OK(dmt_release(ctx, x));
    OK(dmt_add_to(ctx, row, row, 1, 1));
    CHECK(numbers[1] == 2 && numbers[5] == 10 && releases == 0);
    OK(dmt_release(ctx, row));
    CHECK(releases == 1);

    FAILS(DMT_AXES_DO_NOT_NEST, "[1, 1]", dmt_wrap(ctx, &MEMORY, &(dmt_layout){DMT_F32, 2, {2, 2}, {1, 1}, 0}, &out));
    FAILS(DMT_INDEX, "8 of 8", dmt_wrap(ctx, &MEMORY, &(dmt_layout){DMT_F32, 1, {3}, {4}, 0}, &out));
    FAILS(DMT_OVERFLOW, "below 0", dmt_wrap(ctx, &MEMORY, &(dmt_layout){DMT_F32, 1, {2}, {-1}, 0}, &out));
    FAILS(DMT_TOO_MANY_AXES, "7 axes", dmt_wrap(ctx, &MEMORY, &(dmt_layout){.rank = 7}, &out));
    FAILS(DMT_NULL_POINTER, "data", dmt_wrap(ctx, &(dmt_memory){.bytes = 32}, &LAYOUT, &out));
    dmt_memory later = MEMORY;
    later.reserved[2] = 1;
    FAILS(DMT_UNSUPPORTED, "this version lacks", dmt_wrap(ctx, &later, &LAYOUT, &out));
    FAILS(DMT_SHAPE, "not 8", dmt_borrow(ctx, DMT_F32, DIMS(3), numbers, sizeof numbers, &out));
    CHECK(releases == 1 && report().data_bytes == 0);

    FAILS(DMT_READ_ONLY, "read-only", dmt_fill(ctx, NEW(borrow, DMT_F32, DIMS(8), numbers, sizeof numbers), 0));
    dmt_memory frozen = {.data = numbers, .bytes = sizeof numbers, .read_only = true};
    FAILS(DMT_READ_ONLY, "read-only", dmt_fill(ctx, NEW(wrap, &frozen, &LAYOUT), 0));
}

static void loans(void) {
    start(1 << 16, heap_config(16));
    releases = 0;
    dmt_tensor x = NEW(wrap, &MEMORY, &LAYOUT), w = NEW(eye, DMT_F32, 2), out;
    OK(dmt_require_grad(ctx, DMT_NONE, w));
    dmt_tensor loss = NEW(sum, NEW(mul, w, x), NULL, 0, false);

    struct DLManagedTensorVersioned *managed;
    OK(dmt_to_dlpack(ctx, NEW(select, x, 0, 1), &managed));
    FAILS(DMT_BORROWED, "export", dmt_end_loan(ctx, x));
    delete(managed);
    OK(dmt_end_loan(ctx, x));
    CHECK(releases == 1);
    FAILS(DMT_LOAN_ENDED, "loan", dmt_copy(ctx, x, &out));
    FAILS(DMT_LOAN_ENDED, "loan", dmt_to_dlpack(ctx, x, &managed));
    FAILS(DMT_LOAN_ENDED, "loan", dmt_backward(ctx, DMT_NONE, loss, DMT_NONE, 0));
    FAILS(DMT_ARGUMENT, "not on outside memory", dmt_end_loan(ctx, w));

    (void)NEW(wrap, &MEMORY, &LAYOUT);
    start(1 << 16, heap_config(16));
    CHECK(releases == 2);
}

static void exports(void) {
    enum { COUNT = 40 };
    struct DLManagedTensorVersioned *managed[COUNT];
    dmt_tensor x = F32(DIMS(2), VALUES(1, 2)), out;
    for (int i = 0; i < COUNT; i++) {
        OK(dmt_to_dlpack(ctx, x, &managed[i]));
    }
    OK(dmt_release(ctx, x));
    FAILS(DMT_BORROWED, "40 DLPack exports", dmt_context_destroy(ctx));

    managed[0]->major = 2;
    FAILS(DMT_UNSUPPORTED, "DLPack 2.0", dmt_from_dlpack(ctx, managed[0], &out));
    for (int i = 0; i < COUNT - 1; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, delete, managed[i]) == 0);
        OK(dmt_release(ctx, DMT_NONE));
        CHECK(pthread_join(thread, NULL) == 0);
    }
    CHECK(report().exports == 1);

    /* A chain of imports of exports, each holding the one before, comes back at once. */
    x = NEW(from_dlpack, managed[COUNT - 1]);
    for (int i = 0; i < COUNT; i++) {
        struct DLManagedTensor *legacy;
        OK(dmt_to_dlpack_legacy(ctx, x, &legacy));
        OK(dmt_release(ctx, x));
        x = NEW(from_dlpack_legacy, legacy);
    }
    HOLDS(x, 1, 2);
    OK(dmt_release(ctx, x));
    CHECK(report().exports == 0 && report().data_bytes == 0 && report().table_bytes == 0);
}

void test_outside(void) {
    layouts();
    loans();
    exports();
}
