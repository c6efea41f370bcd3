/* Learned state in flash. */

#include "../flash.h"
#include "support.h"

static chip flash;
static dmt_store store;

static void start_as(const char *model) {
    flash.is_off = false;
    flash.steps_left = 0;
    dmt_flash driver = driver_of(&flash);
    OK(dmt_store_open(ctx, &driver, model, strlen(model), &store));
}

static void make_model(dmt_named items[2], double first) {
    dmt_tensor w = F32(DIMS(2), VALUES(first, -first));
    OK(dmt_require_grad(ctx, DMT_NONE, w));
    items[0] = (dmt_named){"weight", w};
    items[1] = (dmt_named){"adam", NEW(adam_new, &w, 1, 0.1, 0.9, 0.999, 1e-8, 0)};
}

static void step(const dmt_named items[2]) {
    OK(dmt_zero_grad(ctx, items[1].handle));
    OK(dmt_backward(ctx, DMT_NONE, NEW(sum, NEW(exp, items[0].handle), NULL, 0, false), DMT_NONE, 0));
    OK(dmt_step(ctx, items[1].handle));
}

static void training_goes_on_from_flash(void) {
    dmt_named saved[2], loaded[2];
    make_model(saved, 1);
    make_model(loaded, 5);
    bool found = true;
    start_as("first");
    OK(dmt_store_load(ctx, &store, loaded, 2, &found));
    CHECK(!found);
    step(saved);
    OK(dmt_store_save(ctx, &store, saved, 2));

    FAILS(DMT_NOT_FOUND, "\"bias\"", dmt_store_load(ctx, &store, &(dmt_named){"bias", loaded[0].handle}, 1, &found));
    start_as("second");
    FAILS(DMT_NOT_FOUND, "another model", dmt_store_load(ctx, &store, loaded, 2, &found));
    HOLDS(loaded[0].handle, 5, -5);

    start_as("first");
    OK(dmt_store_load(ctx, &store, loaded, 2, &found));
    step(saved);
    step(loaded);
    float expected[2], resumed[2];
    OK(dmt_read(ctx, saved[0].handle, DMT_F32, expected, sizeof expected));
    OK(dmt_read(ctx, loaded[0].handle, DMT_F32, resumed, sizeof resumed));
    CHECK(found && memcmp(expected, resumed, sizeof resumed) == 0);
}

static void bytes_survive_a_cut_at_every_step(void) {
    char last[40] = "the first state", next[40] = "the second", loaded[40];
    OK(dmt_store_save_bytes(ctx, &store, last, sizeof last));
    int cut = 0;
    for (dmt_status status = DMT_IO; status != DMT_OK;) {
        flash.steps_left = ++cut;
        status = dmt_store_save_bytes(ctx, &store, next, sizeof next);
        CHECK(status == (flash.is_off ? DMT_IO : DMT_OK));
        start_as("first");
        bool found;
        OK(dmt_store_load_bytes(ctx, &store, loaded, sizeof loaded, &found));
        CHECK(found && memcmp(loaded, status == DMT_OK ? next : last, sizeof loaded) == 0);
    }
    CHECK(cut > (int)sizeof next / WORD_BYTES);
}

static void misuse_is_refused(void) {
    static char large[FLASH_BYTES / 2];
    bool found;
    dmt_store other = {{0}};
    FAILS(DMT_ARGUMENT, "never opened", dmt_store_save_bytes(ctx, &other, large, 1));
    other = store;
    FAILS(DMT_ARGUMENT, "was moved", dmt_store_save_bytes(ctx, &other, large, 1));
    FAILS(DMT_NULL_POINTER, "store is null", dmt_store_save_bytes(ctx, NULL, large, 1));
    FAILS(DMT_ARGUMENT, "partition to 3072 bytes", dmt_store_save_bytes(ctx, &store, large, sizeof large));
    FAILS(DMT_NOT_FOUND, "40 bytes", dmt_store_load_bytes(ctx, &store, large, 41, &found));

    dmt_flash good = driver_of(&flash), bad[] = {good, good, good, good, good};
    bad[0].erase = NULL;
    bad[1].word_bytes = 0;
    bad[2].start += WORD_BYTES;
    bad[3].start = -(uint32_t)SECTOR_BYTES;
    bad[4].reserved[3] = 1;
    FAILS(DMT_ARGUMENT, "three callbacks", dmt_store_open(ctx, &bad[0], NULL, 0, &other));
    FAILS(DMT_ARGUMENT, "power of two", dmt_store_open(ctx, &bad[1], NULL, 0, &other));
    FAILS(DMT_ARGUMENT, "whole sectors", dmt_store_open(ctx, &bad[2], NULL, 0, &other));
    FAILS(DMT_ARGUMENT, "whole sectors", dmt_store_open(ctx, &bad[3], NULL, 0, &other));
    FAILS(DMT_UNSUPPORTED, "a field", dmt_store_open(ctx, &bad[4], NULL, 0, &other));
}

void test_store(void) {
    training_goes_on_from_flash();
    bytes_survive_a_cut_at_every_step();
    misuse_is_refused();
    CHECK(!flash.was_misused);
}
