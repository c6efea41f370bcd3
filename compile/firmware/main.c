/* Calls two emitted models that share their work memory, and trains one. It exits with the line of a failed check. */

#include "keywords.h"
#include "recurrent.h"

#define CHECK(condition) if (!(condition)) return __LINE__

static union {
    keywords_work keywords;
    recurrent_work recurrent;
} work;
static recurrent_state state, loaded;
static unsigned char chip[8192];

static int check_keywords(void) {
    int8_t whole[KEYWORDS_OUTPUT_0_LEN];
    CHECK(keywords_self_test(&work.keywords));

    __builtin_memset(keywords_input_0(&work.keywords), KEYWORDS_INPUT_0_ZERO_POINT + 9, KEYWORDS_INPUT_0_LEN);
    CHECK(keywords_run(&work.keywords) == KEYWORDS_OK);
    __builtin_memcpy(whole, keywords_output_0(&work.keywords), sizeof whole);

    __builtin_memset(&work, 0x55, sizeof work);
    __builtin_memset(keywords_input_0(&work.keywords), KEYWORDS_INPUT_0_ZERO_POINT + 9, KEYWORDS_INPUT_0_LEN);
    for (size_t piece = 0; piece < KEYWORDS_PIECES; piece++) {
        CHECK(keywords_run_piece(piece, &work.keywords) == KEYWORDS_OK);
    }
    CHECK(__builtin_memcmp(whole, keywords_output_0(&work.keywords), sizeof whole) == 0);
    CHECK(keywords_run_piece(KEYWORDS_PIECES, &work.keywords) == KEYWORDS_BAD_ARGUMENT);
    CHECK(keywords_run(NULL) == KEYWORDS_BAD_ARGUMENT);
    return 0;
}

static int check_recurrent(void) {
    static const float frame[RECURRENT_INPUT_0_LEN] = {1.0f, -0.5f};
    const float *output = recurrent_output_0(&work.recurrent);
    CHECK(recurrent_self_test(&state, &work.recurrent));

    CHECK(recurrent_run(&state, &work.recurrent, frame) == RECURRENT_OK);
    const float first = output[0];
    CHECK(recurrent_run(&state, &work.recurrent, frame) == RECURRENT_OK && output[0] != first);
    CHECK(recurrent_reset(&state) == RECURRENT_OK);
    CHECK(recurrent_run(&state, &work.recurrent, frame) == RECURRENT_OK && output[0] == first);
    return 0;
}

static int read_words(void *user, uint32_t address, void *data, size_t bytes) {
    return !__builtin_memcpy(data, (char *)user + address, bytes);
}

static int write_words(void *user, uint32_t address, const void *data, size_t bytes) {
    return !__builtin_memcpy((char *)user + address, data, bytes);
}

static int erase_sector(void *user, uint32_t address) {
    return !__builtin_memset((char *)user + address, 0xff, 1024);
}

static int check_learning(void) {
    static const recurrent_flash flash = {0, sizeof chip, 4, 1024, read_words, write_words, erase_sector, chip};
    static const float frame[RECURRENT_INPUT_0_LEN] = {1.0f, -0.5f}, target[RECURRENT_TARGET_LEN] = {1.0f, -1.0f};
    static recurrent_store store;
    CHECK(recurrent_store_open(&store, &flash) == RECURRENT_OK);
    CHECK(recurrent_load(&store, &state) == RECURRENT_NOTHING_SAVED);

    float last = 1e9f;
    for (int step = 0; step < 5; step++) {
        CHECK(recurrent_clear_history(&state) == RECURRENT_OK);
        CHECK(recurrent_train(&state, &work.recurrent, frame, target, 0.02f) == RECURRENT_OK);
        CHECK(*recurrent_loss(&work.recurrent) < last);
        last = *recurrent_loss(&work.recurrent);
    }
    CHECK(recurrent_save(&store, &state) == RECURRENT_OK && recurrent_clear_history(&state) == RECURRENT_OK);
    CHECK(recurrent_reset(&loaded) == RECURRENT_OK && recurrent_load(&store, &loaded) == RECURRENT_OK);
    CHECK(__builtin_memcmp(&state, &loaded, sizeof state) == 0);
    return 0;
}

static void leave(int status) {
    const int reason[2] = {0x20026, status};
    __asm__ volatile("movs r0, #0x20; mov r1, %0; bkpt 0xab" : : "r"(reason) : "r0", "r1", "memory");
}

static void fault(void) {
    leave(255);
}

/* QEMU starts with zeros in RAM, so only the FPU needs turning on. */
void reset(void) {
    int (*volatile checks[])(void) = {check_keywords, check_recurrent, check_learning};
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20;
    __asm__ volatile("dsb; isb");
    int line = 0;
    for (size_t i = 0; i < sizeof checks / sizeof *checks && !line; i++) line = checks[i]();
    leave(line);
}

extern char stack_top;
__attribute__((used, section(".vectors"))) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {&stack_top, {reset, fault, fault}};
