/* Computes MFCC one sample at a time, as an interrupt would give them. */

#include <demitasse.h>

#include "../tone.h"
#include "board.h"

static unsigned char buffer[6 * 1024];

int main(void) {
    dmt_audio_options options;
    dmt_audio_sizes sizes;
    dmt_audio *audio;
    const char *reason;
    if (dmt_audio_preset(DMT_AUDIO_TENSORFLOW_MFCC, 16000, &options, &reason) ||
        dmt_audio_measure(&options, TONE_SAMPLES, &sizes, &reason) ||
        dmt_audio_new(buffer, sizeof buffer, &options, &audio, &reason)) {
        print(reason);
        return 1;
    }
    print_number("audio buffer bytes: ", sizes.buffer_bytes);

    const float *frame = NULL;
    for (int i = 0; i < TONE_SAMPLES; i++) {
        const int16_t sample = tone(i), *samples = &sample;
        size_t count = 1;
        if (dmt_audio_next_frame_i16(audio, &samples, &count, &frame, NULL)) {
            return 1;
        }
    }
    /* The last sample completes a frame. */
    for (int i = 0; i < 4; i++) {
        if (!frame || !(__builtin_fabsf(frame[i] - tone_by_tensorflow[i]) < 1e-3f)) {
            return 1;
        }
    }
    return 0;
}
