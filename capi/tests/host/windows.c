/* Windows with any padding, transposed convolution, resizing and padded copies. */

#include <math.h>

#include "support.h"

static void convolutions(void) {
    dmt_tensor row = F32(DIMS(1, 1, 3), VALUES(1, 2, 4)), taps = F32(DIMS(1, 1, 2), VALUES(1, 10));
    dmt_tensor bias = F32(DIMS(1), VALUES(100));
    dmt_window window = {.stride = {1, 1}, .dilation = {1, 1}, .before = {2, 0}};
    HOLDS(NEW(conv1d_with, row, taps, bias, &window, 1, DMT_PAD_ZEROS), 100, 110, 121, 142);
    HOLDS(NEW(conv1d_with, row, taps, DMT_NONE, &window, 1, DMT_PAD_REFLECT), 24, 12, 21, 42);
    window.padding = DMT_PADDING_SAME;
    HOLDS(NEW(conv1d_with, row, taps, DMT_NONE, &window, 1, DMT_PAD_ZEROS), 21, 42, 4);
    window.padding = DMT_PADDING_SAME_LOWER;
    HOLDS(NEW(conv1d_with, row, taps, DMT_NONE, &window, 1, DMT_PAD_ZEROS), 10, 21, 42);

    dmt_tensor image = NEW(view, row, DIMS(1, 1, 1, 3)), filter = NEW(view, taps, DIMS(1, 1, 1, 2));
    window = (dmt_window){.stride = {1, 2}, .dilation = {1, 1}, .before = {1, 0}, .after = {0, 1}};
    HOLDS(NEW(conv2d_with, image, filter, DMT_NONE, &window, 1, DMT_PAD_ZEROS), 0, 0, 21, 4);
    window.before[0] = 0;
    HOLDS(NEW(conv_transpose2d, image, filter, DMT_NONE, &window, 1, 0, 1), 1, 10, 2, 20, 4, 40);
    window = (dmt_window){.stride = {2}, .dilation = {1}, .before = {1}};
    HOLDS(NEW(conv_transpose1d, row, taps, bias, &window, 1, 1), 110, 102, 120, 104, 140, 100);

    dmt_tensor out;
    FAILS(DMT_ARGUMENT, "5 is no DMT_PAD_", dmt_conv1d_with(ctx, row, taps, DMT_NONE, &window, 1, 5, &out));
    FAILS(DMT_NULL_POINTER, "window is null", dmt_conv_transpose1d(ctx, row, taps, DMT_NONE, NULL, 1, 0, &out));
    window.reserved[6] = 1;
    FAILS(DMT_UNSUPPORTED, "lacks", dmt_conv1d_with(ctx, row, taps, DMT_NONE, &window, 1, DMT_PAD_ZEROS, &out));
    FAILS(DMT_UNSUPPORTED, "lacks", dmt_conv_transpose1d(ctx, row, taps, DMT_NONE, &window, 1, 0, &out));
    FAILS(DMT_UNSUPPORTED, "lacks", dmt_max_pool1d_with(ctx, row, 2, &window, false, &out));
    window.reserved[6] = 0;
    window.padding = 3;
    FAILS(DMT_ARGUMENT, "3 is no DMT_PADDING_", dmt_max_pool1d_with(ctx, row, 2, &window, false, &out));
}

static void pools(void) {
    dmt_tensor row = F32(DIMS(1, 1, 4), VALUES(3, 9, 6, 3)), image = NEW(view, row, DIMS(1, 2, 2));
    dmt_window window = {.stride = {2}, .dilation = {1}, .before = {1}, .after = {1}};
    HOLDS(NEW(max_pool1d_with, row, 3, &window, true), 9, 9, 3);
    HOLDS(NEW(avg_pool1d_with, row, 3, &window, false, true), 4, 6);
    HOLDS(NEW(avg_pool1d_with, row, 3, &window, true, false), 6, 6, 3);
    window = (dmt_window){.stride = {1, 1}, .dilation = {1, 1}, .padding = DMT_PADDING_SAME};
    HOLDS(NEW(max_pool2d_with, image, 2, 1, &window, false), 6, 9, 6, 3);
    HOLDS(NEW(avg_pool2d_with, image, 1, 2, &window, false, true), 6, 4.5, 4.5, 1.5);
    HOLDS(NEW(adaptive_avg_pool1d, row, 3), 6, 7.5, 4.5);
    HOLDS(NEW(adaptive_avg_pool2d, image, 1, 2), 4.5, 6);
}

static void resizing_and_padding(void) {
    dmt_tensor pair = F32(DIMS(1, 1, 2), VALUES(0, 6)), row = F32(DIMS(3), VALUES(1, 2, 3)), out;
    HOLDS(NEW(interpolate, pair, DIMS(3), DMT_RESIZE_NEAREST, false), 0, 0, 6);
    HOLDS(NEW(interpolate, pair, DIMS(2, 3), DMT_RESIZE_NEAREST_EXACT, false), 0, 6, 6, 0, 6, 6);
    HOLDS(NEW(interpolate, pair, DIMS(1, 1, 4), DMT_RESIZE_LINEAR, true), 0, 2, 4, 6);
    HOLDS(NEW(interpolate_by, pair, VALUES(2), DMT_RESIZE_LINEAR, false), 0, 1.5, 4.5, 6);
    HOLDS(NEW(pad_constant, pair, AXES(1, 0, -1, 1), 9), 9, 9, 6, 9);
    HOLDS(NEW(pad_with, row, AXES(2, 1), DMT_PAD_REFLECT), 3, 2, 1, 2, 3, 2);
    HOLDS(NEW(pad_with, row, AXES(2, 1), DMT_PAD_SYMMETRIC), 2, 1, 1, 2, 3, 3);
    HOLDS(NEW(pad_with, row, AXES(2, 1), DMT_PAD_REPLICATE), 1, 1, 1, 2, 3, 3);
    HOLDS(NEW(pad_with, row, AXES(2, 1), DMT_PAD_CIRCULAR), 2, 3, 1, 2, 3, 1);

    FAILS(DMT_ARGUMENT, "each axis takes two", dmt_pad_constant(ctx, row, AXES(1, 1, 1), 0, &out));
    FAILS(DMT_ARGUMENT, "1 to 3 axes, not 4", dmt_interpolate(ctx, pair, DIMS(1, 1, 1, 1), 0, false, &out));
    FAILS(DMT_ARGUMENT, "positive and finite", dmt_interpolate_by(ctx, pair, VALUES(NAN), 0, false, &out));
    FAILS(DMT_ARGUMENT, "3 is no DMT_RESIZE_", dmt_interpolate(ctx, pair, DIMS(3), 3, false, &out));
}

void test_windows(void) {
    convolutions();
    pools();
    resizing_and_padding();
}
