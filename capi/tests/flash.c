#include "flash.h"

static bool accepts(chip *flash, uint32_t offset, size_t bytes, size_t unit) {
    flash->was_misused |= offset >= FLASH_BYTES || bytes > FLASH_BYTES - offset || offset % unit || bytes % unit;
    return !flash->was_misused && !flash->is_off;
}

static void step(chip *flash) {
    flash->is_off |= flash->steps_left > 0 && --flash->steps_left == 0;
}

/* As with ECC, a torn word cannot be read. */
static int read_words(void *user, uint32_t address, void *data, size_t bytes) {
    chip *flash = user;
    uint32_t offset = address - FLASH_START;
    if (!accepts(flash, offset, bytes, WORD_BYTES)) {
        return -1;
    }
    for (size_t i = 0; i < bytes; i++) {
        if (flash->words[(offset + i) / WORD_BYTES] == TORN) {
            return -1;
        }
        ((unsigned char *)data)[i] = flash->bytes[offset + i];
    }
    return 0;
}

static int write_words(void *user, uint32_t address, const void *data, size_t bytes) {
    chip *flash = user;
    uint32_t offset = address - FLASH_START;
    for (size_t i = 0; i < bytes && accepts(flash, offset, bytes, WORD_BYTES); i++) {
        flash->bytes[offset + i] = ((const unsigned char *)data)[i];
        if (i % WORD_BYTES == 0) {
            step(flash);
            flash->was_misused |= flash->words[(offset + i) / WORD_BYTES] != ERASED;
            flash->words[(offset + i) / WORD_BYTES] = flash->is_off ? TORN : USED;
        }
    }
    return flash->is_off || flash->was_misused;
}

static int erase_sector(void *user, uint32_t address) {
    chip *flash = user;
    uint32_t offset = address - FLASH_START;
    if (!accepts(flash, offset, SECTOR_BYTES, SECTOR_BYTES)) {
        return -1;
    }
    step(flash);
    for (size_t i = offset; i < offset + SECTOR_BYTES; i++) {
        flash->bytes[i] = 0xff;
        flash->words[i / WORD_BYTES] = flash->is_off ? TORN : ERASED;
    }
    return flash->is_off;
}

dmt_flash driver_of(chip *flash) {
    return (dmt_flash){.start = FLASH_START, .bytes = FLASH_BYTES, .word_bytes = WORD_BYTES, .sector_bytes = SECTOR_BYTES,
        .read = read_words, .write = write_words, .erase = erase_sector, .user = flash};
}
