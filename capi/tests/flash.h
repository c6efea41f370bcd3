/* NOR flash in RAM, whose power can be cut. It needs no C library. */

#ifndef FLASH_H
#define FLASH_H

#include <demitasse.h>

enum { FLASH_START = 0x08040000, WORD_BYTES = 8, SECTOR_BYTES = 512, FLASH_BYTES = 5 * SECTOR_BYTES };

typedef struct chip {
    unsigned char bytes[FLASH_BYTES];
    enum { USED, ERASED, TORN } words[FLASH_BYTES / WORD_BYTES];
    /* The power goes during this write of a word or erase, counted from 1. With 0 it stays. */
    int steps_left;
    bool is_off;
    /* A word was written twice, or a call was not for whole words of the partition. */
    bool was_misused;
} chip;

dmt_flash driver_of(chip *flash);

#endif
