/* A sound for the audio front end: a sawtooth whose pitch rises. */

#ifndef TONE_H
#define TONE_H

#include <stdint.h>

enum { TONE_SAMPLES = 800 };

static inline int16_t tone(int i) {
    return (int16_t)(i * (300 + 3 * i) % 8191 - 4000);
}

/* How its last frame starts at 16 kHz, by tf.signal with the settings of DMT_AUDIO_TENSORFLOW_MFCC. */
static const float tone_by_tensorflow[4] = {98.2519f, -2.7671f, -0.0290f, -0.7319f};

#endif
