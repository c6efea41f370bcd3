/* Safetensors. */

#include "support.h"

static void make_model(dmt_named items[2], double start) {
    dmt_tensor w = F32(DIMS(2), VALUES(start, -start));
    OK(dmt_require_grad(ctx, DMT_NONE, w));
    items[0] = (dmt_named){"layer.weight", w};
    items[1] = (dmt_named){"adam", NEW(adam_new, &w, 1, 0.1, 0.9, 0.999, 1e-8, 0)};
}

static void step(const dmt_named items[2]) {
    OK(dmt_zero_grad(ctx, items[1].handle));
    OK(dmt_backward(ctx, DMT_NONE, NEW(sum, NEW(exp, items[0].handle), NULL, 0, false), DMT_NONE, 0));
    OK(dmt_step(ctx, items[1].handle));
}

static void every_optimizer_names_its_state(void) {
    dmt_tensor w = F32(DIMS(2), VALUES(1, 2));
    OK(dmt_require_grad(ctx, DMT_NONE, w));
    dmt_named items[] = {
        {"plain", NEW(sgd_new, &w, 1, 0.1)},
        {"heavy", NEW(sgd_momentum_new, &w, 1, 0.1, 0.9, 0, false)},
        {"adamw", NEW(adamw_new, &w, 1, 0.1, 0.9, 0.999, 1e-8, 0)},
    };
    char file[512];
    size_t bytes, count;
    OK(dmt_safetensors_save(ctx, items, 3, file, sizeof file, &bytes));
    OK(dmt_safetensors_count(ctx, file, bytes, &count));
    CHECK(count == 4);
    HOLDS(NEW(safetensors_get, file, bytes, "heavy.0.momentum_buffer"), 0, 0);
    HOLDS(NEW(safetensors_get, file, bytes, "adamw.0.exp_avg_sq"), 0, 0);
}

static void many_tensors_come_all_or_none(void) {
    dmt_named items[] = {{"a", F32(DIMS(2), VALUES(1, 2))}, {"b", F32(DIMS(1), VALUES(3))}};
    uint64_t file[32];
    size_t bytes, before, after;
    OK(dmt_safetensors_save(ctx, items, 2, file, sizeof file, &bytes));

    const char *names[] = {"b", "a", "c"}, *null[] = {"a", NULL};
    dmt_tensor out[3];
    OK(dmt_live_handles(ctx, NULL, 0, &before));
    FAILS(DMT_NOT_FOUND, "\"c\"", dmt_safetensors_get_many(ctx, file, bytes, names, 3, out, 3));
    FAILS(DMT_ARGUMENT, "out holds 1 of 2", dmt_safetensors_get_many(ctx, file, bytes, names, 2, out, 1));
    FAILS(DMT_NULL_POINTER, "a name is null", dmt_safetensors_borrow_many(ctx, file, bytes, null, 2, out, 3));
    OK(dmt_live_handles(ctx, NULL, 0, &after));
    CHECK(after == before);

    OK(dmt_safetensors_get_many(ctx, file, bytes, names, 2, out, 3));
    HOLDS(out[0], 3);
    HOLDS(out[1], 1, 2);
    OK(dmt_safetensors_borrow_many(ctx, file, bytes, names, 2, out, 3));
    HOLDS(out[1], 1, 2);
    OK(dmt_end_loan(ctx, out[0]));
    OK(dmt_end_loan(ctx, out[1]));
}

void test_files(void) {
    every_optimizer_names_its_state();
    many_tensors_come_all_or_none();

    dmt_named saved[2], loaded[2];
    make_model(saved, 1);
    make_model(loaded, 5);
    step(saved);

    size_t size, bytes, count, length;
    OK(dmt_safetensors_size(ctx, saved, 2, &size));
    char *file = malloc(size), name[32];
    FAILS(DMT_ARGUMENT, "and the buffer", dmt_safetensors_save(ctx, saved, 2, file, size - 1, &bytes));
    OK(dmt_safetensors_save(ctx, saved, 2, file, size, &bytes));
    CHECK(bytes == size);
    OK(dmt_safetensors_count(ctx, file, bytes, &count));
    OK(dmt_safetensors_name(ctx, file, bytes, 2, name, sizeof name, &length));
    CHECK(count == 4 && length == strlen(name) && strcmp(name, "adam.0.exp_avg") == 0);
    FAILS(DMT_INDEX, "4 among 4", dmt_safetensors_name(ctx, file, bytes, 4, name, sizeof name, &length));

    dmt_tensor w = loaded[0].handle, out;
    dmt_named missing[] = {loaded[0], {"a.name.that.the.file.does.not.have.and.that.is.long", w}};
    FAILS(DMT_NOT_FOUND, missing[1].name, dmt_safetensors_load(ctx, missing, 2, file, bytes));
    FAILS(DMT_SHAPE, "\"adam.0.step\"", dmt_safetensors_load(ctx, &(dmt_named){"adam.0.step", w}, 1, file, bytes));
    FAILS(DMT_TRUNCATED, "dmt_safetensors_load: byte", dmt_safetensors_load(ctx, loaded, 2, file, bytes - 1));
    FAILS(DMT_NULL_POINTER, "a name is null", dmt_safetensors_load(ctx, &(dmt_named){NULL, w}, 1, file, bytes));
    FAILS(DMT_BAD_HANDLE, "an item", dmt_safetensors_size(ctx, &(dmt_named){"w", 12}, 1, &size));
    FAILS(DMT_ARGUMENT, "dmt_scope_end: no scope", dmt_scope_end(ctx));
    HOLDS(w, 5, -5);

    /* Training goes on from the file as if it had never stopped. */
    OK(dmt_safetensors_load(ctx, loaded, 2, file, bytes));
    step(saved);
    step(loaded);
    float expected[2], resumed[2];
    OK(dmt_read(ctx, saved[0].handle, DMT_F32, expected, sizeof expected));
    OK(dmt_read(ctx, w, DMT_F32, resumed, sizeof resumed));
    CHECK(memcmp(expected, resumed, sizeof resumed) == 0);

    void *data;
    dmt_tensor copy = NEW(safetensors_get, file, bytes, "layer.weight");
    dmt_tensor borrowed = NEW(safetensors_borrow, file, bytes, "layer.weight");
    OK(dmt_data(ctx, borrowed, &data));
    CHECK((char *)data > file && (char *)data < file + bytes);
    HOLDS(borrowed, 0.9, -1.1);
    FAILS(DMT_NOT_FOUND, "\"bias\"", dmt_safetensors_get(ctx, file, bytes, "bias", &out));
    OK(dmt_end_loan(ctx, borrowed));
    free(file);
    HOLDS(copy, 0.9, -1.1);
}
