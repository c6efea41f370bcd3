/* A device around the C of docs/learning.md. It takes the files of its clips and of its flash, learns,
   and prints the first clip's scores. With FLOATS defined, its model takes floats. */

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { CLIPS = 3, WORD = 8, SECTOR = 2048 };

static unsigned char chip[0x8000];
/* How many more words and erases are finished. The power goes during the next. */
static long power = -1;

static int change(uint32_t address, const unsigned char *data, size_t bytes) {
    const int is_cut = power >= 0 && power-- == 0;
    for (size_t i = 0; i < (is_cut ? bytes / 2 : bytes); i++) chip[address + i] = data ? data[i] : 0xff;
    return is_cut;
}

static int read_words(void *user, uint32_t address, void *data, size_t bytes) {
    assert(!user && address >= 0x4000 && address + bytes <= sizeof chip);
    memcpy(data, chip + address, bytes);
    return 0;
}

static int write_words(void *user, uint32_t address, const void *data, size_t bytes) {
    assert(!user && address % WORD == 0 && bytes % WORD == 0);
    for (size_t done = 0; done < bytes; done += WORD) {
        for (size_t i = 0; i < WORD; i++) assert(chip[address + done + i] == 0xff);
        if (change(address + done, (const unsigned char *)data + done, WORD)) return 1;
    }
    return 0;
}

static int erase_sector(void *user, uint32_t address) {
    assert(!user && address % SECTOR == 0);
    return change(address, NULL, SECTOR);
}

#include "kws.h"
#ifdef FLOATS
#define int8_t float
#endif
#include "manual.c"

static int is_state(const kws_state *other) {
    return memcmp(&state, other, sizeof state) == 0;
}

int main(int count, char **arguments) {
    static int8_t clips[CLIPS * KWS_INPUT_0_LEN];
    static unsigned char earlier[sizeof chip];
    static kws_state old, new;
    const int32_t words[CLIPS] = {2, 0, 1}, unknown = 3;
    FILE *input = fopen(arguments[1], "rb"), *flash = fopen(arguments[2], "r+b");
    assert(count == 3 && fread(clips, sizeof clips, 1, input) && fread(chip, sizeof chip, 1, flash));

    assert(kws_save(&store, &state) == KWS_BAD_ARGUMENT);
    kws_flash small = {.start = 0x4000, .bytes = 2 * 512, .word_bytes = WORD, .sector_bytes = 512,
                       .read = read_words, .write = write_words, .erase = erase_sector};
    assert(kws_store_open(&store, &small) == KWS_BAD_PARTITION);
    assert(start() == KWS_OK);
    printf("%d\n", (int)kws_load(&store, &state));
    assert(learn(clips, words, CLIPS) == KWS_OK);
    rewind(flash);
    assert(fwrite(chip, sizeof chip, 1, flash) && fclose(flash) == 0);

    old = state;
    assert(learn(clips, &unknown, 1) == KWS_BAD_INDEX && is_state(&old));
    assert(kws_train(&state, &work, kws_input_0(&work), words, 0.5f, 0.25f) == KWS_BAD_ARGUMENT);
    assert(kws_train(&state, &work, clips, (int32_t *)(&state + 1) - 1, 0.5f, 0.25f) == KWS_BAD_ARGUMENT);
    assert(kws_run((kws_state *)&work, &work) == KWS_BAD_ARGUMENT && is_state(&old));
    /* A clip may end where the work memory starts, and no later. */
    static struct { int8_t clip[KWS_INPUT_0_LEN]; kws_work work; } joined;
    assert(kws_train(&state, &joined.work, joined.clip + 1, words, 0.5f, 0.25f) == KWS_BAD_ARGUMENT);
    assert(kws_train(&state, &joined.work, joined.clip, words, 0.5f, 0.25f) == KWS_OK);
    assert(start() == KWS_OK && is_state(&old));
    const float *scores = hear(clips);
    printf("%.9g %.9g %.9g\n", scores[0], scores[1], scores[2]);

    assert(kws_train(&state, &work, clips, words, 0.5f, 0.25f) == KWS_OK && !is_state(&old));
    new = state, state = old;
    for (size_t piece = 0; piece < KWS_TRAIN_PIECES; piece++) {
        assert(kws_train_piece(piece, &state, &work, clips, words, 0.5f, 0.25f) == KWS_OK);
    }
    assert(is_state(&new));

    memcpy(earlier, chip, sizeof chip);
    for (long cut = 0;; cut++) {
        memcpy(chip, earlier, sizeof chip);
        power = cut, state = new;
        const int32_t status = kws_save(&store, &state);
        power = -1;
        assert(start() == KWS_OK);
        if (status == KWS_OK) return !(is_state(&new) && cut > KWS_SAVE_BYTES / WORD);
        assert(status == KWS_FLASH_FAILED && (is_state(&old) || is_state(&new)));
    }
}
