/* The audio front end, against what kaldi-native-fbank and TensorFlow compute. */

#include <math.h>

#include "../tone.h"
#include "support.h"

static const char *reason;

/* The call gives that status, and a reason with those words. */
#define REFUSED(status, words, call) (reason = "", CHECK(call == status && strstr(reason, words)))

static dmt_audio_options preset(uint32_t preset, uint32_t sample_rate) {
    dmt_audio_options options;
    OK(dmt_audio_preset(preset, sample_rate, &options, NULL));
    return options;
}

/* Streams the tone in chunks, as integers and then as floats. The last frame starts with `expected`. */
static void check_stream(dmt_audio_options options, size_t frames, size_t width, const float expected[4]) {
    int16_t integers[TONE_SAMPLES];
    float floats[TONE_SAMPLES], features[2][8][80];
    for (int i = 0; i < TONE_SAMPLES; i++) {
        floats[i] = integers[i] = tone(i);
    }
    dmt_audio_sizes sizes;
    OK(dmt_audio_measure(&options, TONE_SAMPLES, &sizes, NULL));
    CHECK(sizes.num_frames == frames && sizes.frame_width == width);

    /* At an odd address, and ending with its block so that valgrind sees any write beyond it. */
    char *block = malloc(sizes.buffer_bytes + 1);
    dmt_audio *audio;
    OK(dmt_audio_new(block + 1, sizes.buffer_bytes, &options, &audio, NULL));
    for (int as_floats = 0; as_floats < 2; as_floats++) {
        const int16_t *integer = integers;
        const float *real = floats, *frame;
        size_t got = 0, chunk = as_floats ? TONE_SAMPLES : 50;
        for (size_t at = 0; at < TONE_SAMPLES; at += chunk) {
            size_t count = chunk;
            while (OK(as_floats ? dmt_audio_next_frame_f32(audio, &real, &count, &frame, NULL)
                                : dmt_audio_next_frame_i16(audio, &integer, &count, &frame, NULL)), frame) {
                memcpy(features[as_floats][got++], frame, width * sizeof *frame);
            }
            CHECK(count == 0);
        }
        while (OK(dmt_audio_flush(audio, &frame, NULL)), frame) {
            memcpy(features[as_floats][got++], frame, width * sizeof *frame);
        }
        CHECK(got == frames);
    }
    for (size_t i = 0; i < frames; i++) {
        CHECK(!memcmp(features[0][i], features[1][i], width * sizeof(float)));
    }
    for (int i = 0; i < 4; i++) {
        CHECK(fabsf(features[0][frames - 1][i] - expected[i]) < 1e-3f);
    }
    free(block);
}

static void check_misuse(void) {
    static uint64_t buffer[1024], moved[1024];
    dmt_audio_options options = preset(DMT_AUDIO_KALDI_FBANK, 8000), bad;
    dmt_audio_sizes sizes;
    dmt_audio *audio = NULL;
    REFUSED(DMT_ARGUMENT, "preset", dmt_audio_preset(3, 8000, &bad, &reason));
    REFUSED(DMT_NULL_POINTER, "null", dmt_audio_measure(NULL, 0, &sizes, &reason));
    bad = options, bad.window = 7;
    REFUSED(DMT_ARGUMENT, "window", dmt_audio_measure(&bad, 0, &sizes, &reason));
    bad = options, bad.high_freq = 4001;
    REFUSED(DMT_ARGUMENT, "high_freq", dmt_audio_new(buffer, sizeof buffer, &bad, &audio, &reason));
    bad = options, bad.reserved[7] = 1;
    REFUSED(DMT_UNSUPPORTED, "lacks", dmt_audio_new(buffer, sizeof buffer, &bad, &audio, &reason));
    REFUSED(DMT_NULL_POINTER, "null", dmt_audio_new(NULL, sizeof buffer, &options, &audio, &reason));
    sizes.reserved[0] = sizes.reserved[4] = 1;
    OK(dmt_audio_measure(&options, 0, &sizes, NULL));
    CHECK(sizes.reserved[0] == 0 && sizes.reserved[4] == 0);
    REFUSED(DMT_OUT_OF_MEMORY, "buffer_bytes", dmt_audio_new(buffer, sizes.buffer_bytes - 1, &options, &audio, &reason));
    CHECK(!audio);

    OK(dmt_audio_new(buffer, sizeof buffer, &options, &audio, NULL));
    const float values[] = {1, NAN}, *samples = values, *none = NULL, *frame = values;
    size_t count = 2, huge = SIZE_MAX, zero = 0;
    REFUSED(DMT_ARGUMENT, "NaN", dmt_audio_next_frame_f32(audio, &samples, &count, &frame, &reason));
    CHECK(samples == values && count == 2 && frame == values);
    REFUSED(DMT_OVERFLOW, "longer", dmt_audio_next_frame_f32(audio, &samples, &huge, &frame, &reason));
    REFUSED(DMT_NULL_POINTER, "null", dmt_audio_next_frame_f32(audio, &none, &count, &frame, &reason));
    REFUSED(DMT_NULL_POINTER, "null", dmt_audio_next_frame_f32(audio, &samples, NULL, &frame, &reason));
    REFUSED(DMT_NULL_POINTER, "null", dmt_audio_flush(NULL, &frame, &reason));
    memcpy(moved, buffer, sizeof buffer);
    REFUSED(DMT_BAD_CONTEXT, "moved", dmt_audio_flush((dmt_audio *)moved, &frame, &reason));
    OK(dmt_audio_next_frame_f32(audio, &none, &zero, &frame, NULL));
    CHECK(!frame);
}

void test_audio(void) {
    dmt_audio_options options = preset(DMT_AUDIO_KALDI_FBANK, 16000);
    options.num_bins = 80;
    options.snip_edges = false;
    options.window = DMT_AUDIO_WINDOW_HAMMING;
    check_stream(options, 5, 80, (float[]){11.6285f, 12.8983f, 11.6095f, 13.6424f});
    check_stream(preset(DMT_AUDIO_KALDI_MFCC, 16000), 3, 13, (float[]){21.5490f, -37.5677f, -5.5812f, -17.0211f});
    check_stream(preset(DMT_AUDIO_TENSORFLOW_MFCC, 16000), 2, 10, tone_by_tensorflow);
    check_misuse();
}
