/* Every misuse gives a status and a message, and the context goes on working. */

#include <pthread.h>

#include "support.h"

static char other_buffer[1 << 13], other_memory[256];
static const dmt_config OTHER = {.handles = 4, .memory = other_memory, .memory_bytes = sizeof other_memory};

static void stale_handles(void) {
    dmt_tensor old = NEW(eye, DMT_F32, 2), out = 77;
    OK(dmt_release(ctx, old));
    FAILS(DMT_BAD_HANDLE, "dmt_release: the handle was released", dmt_release(ctx, old));
    dmt_tensor successor = NEW(eye, DMT_F32, 2);
    FAILS(DMT_BAD_HANDLE, "dmt_add: b was released", dmt_add(ctx, successor, old, &out));
    FAILS(DMT_BAD_HANDLE, "released", dmt_release(ctx, old));
    FAILS(DMT_BAD_HANDLE, "tensors", dmt_concat(ctx, LIST(dmt_tensor, successor, old), 0, &out));
    FAILS(DMT_BAD_HANDLE, "no handle", dmt_relu(ctx, DMT_NONE, &out));
    for (int bit = 0; bit < 64; bit++) {
        CHECK(dmt_relu(ctx, successor ^ (uint64_t)1 << bit, &out) != DMT_OK);
    }
    CHECK(out == 77);
    OK(dmt_release(ctx, DMT_NONE));
    HOLDS(successor, 1, 0, 0, 1);

    dmt_graph graph;
    OK(dmt_graph_new(ctx, &graph));
    FAILS(DMT_BAD_HANDLE, "no tensor", dmt_relu(ctx, graph, &out));
    FAILS(DMT_BAD_HANDLE, "no graph", dmt_require_grad(ctx, successor, successor));
    FAILS(DMT_BAD_HANDLE, "no optimiser", dmt_step(ctx, successor));
}

static void other_contexts(void) {
    dmt_context *other;
    dmt_tensor ours = NEW(eye, DMT_F32, 2), theirs, out;
    OK(dmt_context_new(other_buffer, sizeof other_buffer, &OTHER, &other, NULL));
    OK(dmt_eye(other, DMT_F32, 2, &theirs));
    FAILS(DMT_FOREIGN_HANDLE, "b is from another context", dmt_matmul(ctx, ours, theirs, &out));
    FAILS(DMT_FOREIGN_HANDLE, "another context", dmt_release(ctx, theirs));

    static _Alignas(16) char copy[sizeof other_buffer];
    memcpy(copy, other, 64);
    CHECK(dmt_release((dmt_context *)copy, theirs) == DMT_BAD_CONTEXT);
    CHECK(dmt_release((dmt_context *)(copy + 1), theirs) == DMT_BAD_CONTEXT);

    char message[64];
    OK(dmt_context_destroy(other));
    CHECK(dmt_context_destroy(other) == DMT_BAD_CONTEXT && dmt_release(other, theirs) == DMT_BAD_CONTEXT);
    CHECK(dmt_error_message(other, message, sizeof message) > 0 && strstr(message, "destroyed"));

    /* A new context in the same buffer does not take the old one's handles. */
    OK(dmt_context_new(other_buffer, sizeof other_buffer, &OTHER, &other, NULL));
    OK(dmt_eye(other, DMT_F32, 2, &out));
    CHECK(dmt_release(other, theirs) == DMT_FOREIGN_HANDLE);
    OK(dmt_context_destroy(other));
}

static void null_pointers(void) {
    dmt_tensor x = NEW(eye, DMT_F32, 2), out;
    size_t handles = report().handles;
    CHECK(dmt_relu(NULL, x, &out) == DMT_NULL_POINTER && dmt_context_destroy(NULL) == DMT_NULL_POINTER);
    FAILS(DMT_NULL_POINTER, "dmt_relu: out is null", dmt_relu(ctx, x, NULL));
    FAILS(DMT_NULL_POINTER, "dims is null", dmt_zeros(ctx, DMT_F32, NULL, 2, &out));
    FAILS(DMT_NULL_POINTER, "data is null", dmt_read(ctx, x, DMT_F32, NULL, 16));
    FAILS(DMT_NULL_POINTER, "data is null", dmt_from_data(ctx, DMT_F32, DIMS(1), NULL, 4, &out));
    FAILS(DMT_NULL_POINTER, "rng is null", dmt_dropout(ctx, x, 0.5, NULL, &out));
    FAILS(DMT_NULL_POINTER, "equation is null", dmt_einsum(ctx, NULL, x, x, &out));
    FAILS(DMT_NULL_POINTER, "settings is null", dmt_conv1d(ctx, x, x, DMT_NONE, NULL, &out));
    FAILS(DMT_NULL_POINTER, "parameters is null", dmt_sgd_new(ctx, NULL, 1, 0.1, &out));
    FAILS(DMT_NULL_POINTER, "managed is null", dmt_from_dlpack(ctx, NULL, &out));
    FAILS(DMT_NULL_POINTER, "out is null", dmt_to_dlpack(ctx, x, NULL));
    FAILS(DMT_NULL_POINTER, "out is null", dmt_memory_report(ctx, NULL));
    CHECK(report().handles == handles && report().exports == 0);
}

static void bad_arguments(void) {
    dmt_tensor x = NEW(zeros, DMT_F32, DIMS(2, 3)), out;
    float room[8] = {0};
    double item;
    FAILS(DMT_SHAPE, "dmt_matmul: [2, 3] by [2, 3]", dmt_matmul(ctx, x, x, &out));
    FAILS(DMT_DTYPE, "-3 is no dmt_dtype", dmt_cast(ctx, x, -3, &out));
    FAILS(DMT_TOO_MANY_AXES, "6", dmt_zeros(ctx, DMT_F32, DIMS(1, 1, 1, 1, 1, 1, 1), &out));
    FAILS(DMT_EMPTY_AXIS, "[2, 0]", dmt_zeros(ctx, DMT_F32, DIMS(2, 0), &out));
    FAILS(DMT_OVERFLOW, "dims", dmt_zeros(ctx, DMT_F32, DIMS(SIZE_MAX, 2), &out));
    FAILS(DMT_OVERFLOW, "longer", dmt_zeros(ctx, DMT_F32, (size_t[]){1}, SIZE_MAX, &out));
    FAILS(DMT_AXIS, "dmt_flip", dmt_flip(ctx, x, PTRDIFF_MIN, &out));
    FAILS(DMT_INDEX, "dmt_select", dmt_select(ctx, x, 0, 2, &out));
    FAILS(DMT_SHAPE, "6 elements, not 8", dmt_read(ctx, x, DMT_F32, room, sizeof room));
    FAILS(DMT_SHAPE, "25 bytes", dmt_read(ctx, x, DMT_F32, room, 25));
    FAILS(DMT_DTYPE, "i32", dmt_read(ctx, x, DMT_I32, room, 24));
    FAILS(DMT_ARGUMENT, "not aligned", dmt_write(ctx, x, DMT_F32, (char *)room + 1, 24));
    FAILS(DMT_ARGUMENT, "bool 1 of", dmt_from_data(ctx, DMT_BOOL, DIMS(2), "\1\2", 2, &out));
    FAILS(DMT_ARGUMENT, "bool 0 of", dmt_borrow(ctx, DMT_BOOL, DIMS(1), "\377", 1, &out));
    FAILS(DMT_SHAPE, "more than one", dmt_item(ctx, x, &item));
    FAILS(DMT_ARGUMENT, "UTF-8", dmt_einsum(ctx, "\xff", x, x, &out));
    FAILS(DMT_ARGUMENT, "unknown bits", dmt_backward(ctx, DMT_NONE, x, x, 4));
    FAILS(DMT_ARGUMENT, "none was begun", dmt_no_grad_end(ctx));
    FAILS(DMT_ARGUMENT, "no scope", dmt_scope_end(ctx));
}

static void messages_are_cut_to_fit(void) {
    const char whole[] = "dmt_scope_end: no scope is open";
    CHECK(dmt_scope_end(ctx) == DMT_ARGUMENT);
    CHECK(dmt_error_message(ctx, NULL, 0) == strlen(whole));
    for (size_t capacity = 1; capacity <= sizeof whole; capacity++) {
        char *buffer = malloc(capacity);
        CHECK(dmt_error_message(ctx, buffer, capacity) == strlen(whole));
        CHECK(strlen(buffer) == capacity - 1 && strncmp(buffer, whole, capacity - 1) == 0);
        free(buffer);
    }
    char message[32];
    CHECK(dmt_error_message(NULL, message, sizeof message) > 0 && strstr(message, "null"));
}

static void refused(dmt_status status, const char *words, void *buffer, size_t bytes, const dmt_config *config) {
    dmt_context *out = NULL;
    const char *reason = "";
    CHECK(dmt_context_new(buffer, bytes, config, &out, &reason) == status);
    CHECK(out == NULL && strstr(reason, words));
}

#define REFUSED_WITH(change, status, words)                                      \
    do {                                                                         \
        dmt_config config = OTHER;                                               \
        change;                                                                  \
        refused(status, words, other_buffer, sizeof other_buffer, &config);      \
    } while (0)

static void bad_configurations(void) {
    refused(DMT_NULL_POINTER, "null", NULL, 4096, &OTHER);
    refused(DMT_NULL_POINTER, "null", other_buffer, sizeof other_buffer, NULL);
    refused(DMT_TABLES_FULL, "enlarge", other_buffer, 100, &OTHER);
    CHECK(dmt_context_new(other_buffer, sizeof other_buffer, &OTHER, NULL, NULL) == DMT_NULL_POINTER);
    REFUSED_WITH(config.handles = 0, DMT_ARGUMENT, "handles");
    REFUSED_WITH(config.handles = 1 << 20, DMT_TABLES_FULL, "handles");
    REFUSED_WITH(config.memory = NULL, DMT_NULL_POINTER, "give memory");
    REFUSED_WITH(config.memory = other_buffer + 5000, DMT_ARGUMENT, "overlap");
    REFUSED_WITH(config.allocate = heap_config(1).allocate, DMT_ARGUMENT, "not both");
    REFUSED_WITH(config.reserved[7] = 1, DMT_UNSUPPORTED, "this version lacks");
    REFUSED_WITH(config.device = 9, DMT_ARGUMENT, "device");
    REFUSED_WITH((config.device = DMT_DEVICE_CPU, config.threads = 5000), DMT_ARGUMENT, "threads");
}

static void scopes_and_a_full_table(void) {
    start(1 << 14, heap_config(3));
    dmt_tensor outer = NEW(eye, DMT_F32, 1), out, live[2];
    OK(dmt_scope_begin(ctx));
    OK(dmt_scope_begin(ctx));
    dmt_tensor kept = NEW(neg, outer), dropped = NEW(neg, kept);
    uint64_t rng = 5;
    FAILS(DMT_HANDLES_FULL, "3 of 3 handles", dmt_dropout(ctx, outer, 0.5, &rng, &out));
    CHECK(rng == 5);
    OK(dmt_keep(ctx, kept));
    OK(dmt_scope_end(ctx));
    FAILS(DMT_BAD_HANDLE, "released", dmt_keep(ctx, dropped));

    size_t count;
    OK(dmt_live_handles(ctx, live, 2, &count));
    CHECK(count == 2 && live[0] == outer && live[1] == kept);
    OK(dmt_scope_end(ctx));
    OK(dmt_live_handles(ctx, NULL, 0, &count));
    CHECK(count == 1 && report().handles_peak == 3);
    HOLDS(outer, 1);
}

static void *call_in(void *status) {
    *(dmt_status *)status = dmt_context_destroy(ctx);
    return NULL;
}

/* While this runs the context is in a call, so neither this thread nor another may enter. */
static void *intruding_allocate(void *user, size_t bytes, size_t alignment) {
    (void)bytes, (void)alignment;
    dmt_status *statuses = user;
    pthread_t thread;
    call_in(&statuses[0]);
    CHECK(pthread_create(&thread, NULL, call_in, &statuses[1]) == 0 && pthread_join(thread, NULL) == 0);
    return (char *)statuses + 1;
}

static void note_release(void *user, void *block, size_t bytes, size_t alignment) {
    (void)bytes, (void)alignment;
    ((dmt_status *)user)[2] = block == (char *)user + 1;
}

static void bad_callbacks(void) {
    static dmt_status notes[3];
    dmt_tensor out;
    start(1 << 14, (dmt_config){.handles = 1, .allocate = intruding_allocate, .release = note_release, .user = notes});
    FAILS(DMT_ARGUMENT, "not aligned to 4", dmt_eye(ctx, DMT_F32, 1, &out));
    CHECK(notes[0] == DMT_BUSY && notes[1] == DMT_BUSY && notes[2]);
}

void test_misuse(void) {
    stale_handles();
    other_contexts();
    null_pointers();
    bad_arguments();
    messages_are_cut_to_fit();
    bad_configurations();
    scopes_and_a_full_table();
    bad_callbacks();
}
