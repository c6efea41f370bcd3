/* Each call reaches the operation of its name, with its arguments in their order. */

#include <math.h>

#include "support.h"

/* dmt_NAME of a few numbers v is `formula`. */
#define UNARY(name, formula)                                                \
    do {                                                                    \
        double expected[3];                                                 \
        for (int i = 0; i < 3; i++) {                                       \
            double v = numbers[i];                                          \
            expected[i] = (formula);                                        \
        }                                                                   \
        check_values(HERE, NEW(name, F32(DIMS(3), numbers, 3)), expected, 3); \
    } while (0)

static void unary(void) {
    const double *numbers = (double[]){-1.75, 0.25, 2.5};
    UNARY(neg, -v);
    UNARY(abs, fabs(v));
    UNARY(sign, copysign(1, v));
    UNARY(square, v * v);
    UNARY(recip, 1 / v);
    UNARY(exp, exp(v));
    UNARY(sin, sin(v));
    UNARY(cos, cos(v));
    UNARY(erf, erf(v));
    UNARY(floor, floor(v));
    UNARY(ceil, ceil(v));
    UNARY(round, rint(v));
    UNARY(relu, fmax(v, 0));
    UNARY(tanh, tanh(v));
    UNARY(sigmoid, 1 / (1 + exp(-v)));
    UNARY(gelu, v * (1 + erf(v / sqrt(2))) / 2);
    UNARY(silu, v / (1 + exp(-v)));
    UNARY(softplus, log1p(exp(v)));
    UNARY(gelu_tanh, v * (1 + tanh(sqrt(2 / acos(-1)) * (v + 0.044715 * v * v * v))) / 2);
    numbers = (double[]){-4, 1.5, 7};
    UNARY(relu6, fmin(fmax(v, 0), 6));
    UNARY(hardsigmoid, fmin(fmax(v + 3, 0), 6) / 6);
    UNARY(hardswish, v * fmin(fmax(v + 3, 0), 6) / 6);
    numbers = (double[]){0.25, 1, 9};
    UNARY(sqrt, sqrt(v));
    UNARY(rsqrt, 1 / sqrt(v));
    UNARY(log, log(v));
    UNARY(log1p, log1p(v));
    numbers = (double[]){NAN, INFINITY, 0};
    UNARY(isnan, v != v);
    UNARY(isinf, v > 1);
    UNARY(isfinite, v == 0);
    UNARY(logical_not, v == 0);

    dmt_tensor x = F32(DIMS(2), VALUES(-2, 3));
    HOLDS(NEW(leaky_relu, x, 0.25), -0.5, 3);
    HOLDS(NEW(elu, x, 0.5), expm1(-2) / 2, 3);
    HOLDS(NEW(prelu, x, F32(DIMS(1), VALUES(0.125))), -0.25, 3);
    HOLDS(NEW(glu, x, -1), -2 / (1 + exp(-3)));
    HOLDS(NEW(affine, x, 10, 1), -19, 31);
    HOLDS(NEW(powf, x, 3), -8, 27);
    HOLDS(NEW(clamp, x, -1, 2), -1, 2);
}

static void binary(void) {
    dmt_tensor a = I32(DIMS(3), VALUES(0, 2, 7)), b = NEW(full, DMT_I32, NULL, 0, 2);
    HOLDS(NEW(add, a, b), 2, 4, 9);
    HOLDS(NEW(sub, a, b), -2, 0, 5);
    HOLDS(NEW(mul, a, b), 0, 4, 14);
    HOLDS(NEW(div, a, b), 0, 1, 3);
    HOLDS(NEW(pow, NEW(cast, a, DMT_F32), NEW(cast, b, DMT_F32)), 0, 4, 49);
    HOLDS(NEW(maximum, a, b), 2, 2, 7);
    HOLDS(NEW(minimum, a, b), 0, 2, 2);
    HOLDS(NEW(eq, a, b), 0, 1, 0);
    HOLDS(NEW(ne, a, b), 1, 0, 1);
    HOLDS(NEW(lt, a, b), 1, 0, 0);
    HOLDS(NEW(le, a, b), 1, 1, 0);
    HOLDS(NEW(gt, a, b), 0, 0, 1);
    HOLDS(NEW(ge, a, b), 0, 1, 1);
    HOLDS(NEW(logical_and, a, b), 0, 1, 1);
    HOLDS(NEW(logical_or, a, b), 1, 1, 1);
    HOLDS(NEW(logical_xor, a, b), 1, 0, 0);
    HOLDS(NEW(bitwise_and, a, b), 0, 2, 2);
    HOLDS(NEW(bitwise_or, a, b), 2, 2, 7);
    HOLDS(NEW(bitwise_xor, a, b), 2, 0, 5);
    HOLDS(NEW(bitwise_not, a), -1, -3, -8);
    HOLDS(NEW(where, NEW(gt, a, b), a, b), 2, 2, 7);
    HOLDS(NEW(masked_fill, a, NEW(eq, a, b), 5), 0, 5, 7);

    dmt_tensor x = NEW(zeros, DMT_I32, DIMS(3));
    OK(dmt_fill(ctx, x, 1));
    OK(dmt_add_to(ctx, x, a, 10, 2));
    HOLDS(x, 2, 22, 72);
    OK(dmt_add_product(ctx, x, a, b, -5, 1));
    OK(dmt_mul_assign(ctx, x, a));
    OK(dmt_div_assign(ctx, x, b));
    OK(dmt_assign(ctx, x, NEW(flip, x, 0)));
    HOLDS(x, 7, 2, 0);
}

static void views_and_values(void) {
    dmt_tensor x = NEW(view, NEW(arange, DMT_F32, 0, 12, 2), DIMS(2, 3)), out;
    dmt_tensor columns = NEW(transpose, x, 0, -1);
    HOLDS(columns, 0, 6, 2, 8, 4, 10);
    HOLDS(NEW(permute, x, AXES(1, 0)), 0, 6, 2, 8, 4, 10);
    HOLDS(NEW(slice, x, 1, 0, 3, 2), 0, 4, 6, 10);
    HOLDS(NEW(diagonal, x, 0, 1), 0, 8);
    FAILS(DMT_NO_VIEW, "dmt_view", dmt_view(ctx, columns, DIMS(6), &out));
    HOLDS(NEW(reshape, columns, DIMS(6)), 0, 6, 2, 8, 4, 10);
    HOLDS(NEW(view, NEW(contiguous, columns), DIMS(6)), 0, 6, 2, 8, 4, 10);

    dmt_layout layout;
    OK(dmt_describe(ctx, NEW(squeeze, NEW(unsqueeze, NEW(unsqueeze, NEW(flip, x, 1), 0), 2), 0), &layout));
    CHECK(layout.dtype == DMT_F32 && layout.rank == 3 && layout.offset == 2);
    CHECK(memcmp(layout.dims, (size_t[]){2, 1, 3}, 3 * sizeof(size_t)) == 0);
    CHECK(memcmp(layout.strides, (ptrdiff_t[]){3, 0, -1}, 3 * sizeof(ptrdiff_t)) == 0);

    dmt_tensor copy = NEW(copy, x), last = NEW(select, NEW(detach, x), 1, 2);
    OK(dmt_write(ctx, last, DMT_F32, (float[]){-1, -2}, 8));
    void *data;
    OK(dmt_data(ctx, last, &data));
    ((float *)data)[3] *= 10;
    HOLDS(x, 0, 2, -1, 6, 8, -20);
    HOLDS(copy, 0, 2, 4, 6, 8, 10);

    for (dmt_dtype dtype = DMT_F32; dtype <= DMT_BOOL; dtype++) {
        const size_t sizes[] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 1};
        uint64_t raw;
        double item;
        OK(dmt_read(ctx, NEW(full, dtype, DIMS(1), 1), dtype, &raw, sizes[dtype]));
        OK(dmt_item(ctx, NEW(from_data, dtype, DIMS(1, 1), &raw, sizes[dtype]), &item));
        CHECK(item == 1);
    }

    char text[16];
    size_t length;
    OK(dmt_print(ctx, I32(DIMS(2), VALUES(4, 5)), text, sizeof text, &length));
    CHECK(length == 5 && strcmp(text, "[4 5]") == 0);

    uint64_t rng = 3, again = 3;
    dmt_tensor drawn = NEW(normal, DMT_F32, DIMS(2), 5, 1, &rng);
    CHECK(rng != again);
    HOLDS(NEW(sub, drawn, NEW(normal, DMT_F32, DIMS(2), 0, 1, &again)), 5, 5);
    HOLDS(NEW(floor, NEW(uniform, DMT_F32, DIMS(2), 7, 8, &rng)), 7, 7);
    HOLDS(NEW(max, NEW(dropout, NEW(full, DMT_F32, DIMS(64), 1), 0.75, &rng), NULL, 0, false), 4);
}

static void along_axes(void) {
    dmt_tensor x = F32(DIMS(2, 2), VALUES(0, 4, 3, 1)), index = I32(DIMS(2, 1), VALUES(1, 0));
    HOLDS(NEW(sum, x, NULL, 0, false), 8);
    HOLDS(NEW(mean, x, NULL, 0, false), 2);
    HOLDS(NEW(sub, x, NEW(mean, x, AXES(-1), true)), -2, 2, 1, -1);
    HOLDS(NEW(max, x, AXES(0), false), 3, 4);
    HOLDS(NEW(min, x, AXES(0), false), 0, 1);
    HOLDS(NEW(logsumexp, x, AXES(1), false), log(1 + exp(4)), log(exp(3) + exp(1)));
    HOLDS(NEW(any, x, AXES(1), false), 1, 1);
    HOLDS(NEW(all, x, AXES(1), false), 0, 1);
    HOLDS(NEW(var, x, AXES(1), false, 1), 8, 2);
    HOLDS(NEW(std, x, AXES(1), false, 0), 2, 1);
    HOLDS(NEW(argmax, x, 1, false), 1, 0);
    HOLDS(NEW(argmin, x, 1, false), 0, 1);
    HOLDS(NEW(squeeze, NEW(argmax, x, 1, true), 1), 1, 0);
    HOLDS(NEW(cumsum, x, 0), 0, 4, 3, 5);
    dmt_tensor odds = F32(DIMS(2), VALUES(0, log(3))), one = I32(DIMS(1), VALUES(1));
    HOLDS(NEW(softmax, odds, 0), 0.25, 0.75);
    HOLDS(NEW(log_softmax, odds, 0), log(0.25), log(0.75));
    HOLDS(NEW(index_select, x, 1, one), 4, 1);
    HOLDS(NEW(index_add, x, 1, one, NEW(gather, x, 1, index)), 0, 8, 3, 4);
    HOLDS(NEW(scatter_add, x, 1, index, NEW(gather, x, 1, index)), 0, 8, 6, 1);
    HOLDS(NEW(concat, LIST(dmt_tensor, x, NEW(neg, x)), 1), 0, 4, 0, -4, 3, 1, -3, -1);
    HOLDS(NEW(stack, LIST(dmt_tensor, x, NEW(neg, x)), 2), 0, 0, 4, -4, 3, -3, 1, -1);
    HOLDS(NEW(pad, one, 0, 2, 1), 0, 0, 1, 0);
}

static void layers(void) {
    dmt_tensor x = F32(DIMS(2, 2), VALUES(1, 3, 6, 2)), w = F32(DIMS(2, 2), VALUES(1, 10, 0, 1));
    dmt_tensor scale = F32(DIMS(2), VALUES(1, 2)), bias = F32(DIMS(2), VALUES(100, 200));
    HOLDS(NEW(matmul, x, w), 1, 13, 6, 62);
    HOLDS(NEW(einsum, "ij,kj->ik", x, w), 31, 3, 26, 2);
    HOLDS(NEW(linear, x, w, DMT_NONE), 31, 3, 26, 2);
    HOLDS(NEW(linear, x, w, bias), 131, 203, 126, 202);
    HOLDS(NEW(embedding, x, I32(DIMS(1), VALUES(1))), 6, 2);
    HOLDS(NEW(layer_norm, x, DIMS(2), scale, bias, 0), 99, 202, 101, 198);
    HOLDS(NEW(layer_norm, x, DIMS(2), DMT_NONE, DMT_NONE, 0), -1, 1, 1, -1);
    dmt_tensor mean = NEW(zeros, DMT_F32, DIMS(2)), var = NEW(zeros, DMT_F32, DIMS(2));
    HOLDS(NEW(batch_norm_train, x, mean, var, scale, bias, 0.5, 0), 99, 202, 101, 198);
    HOLDS(mean, 1.75, 1.25);
    HOLDS(NEW(batch_norm_eval, x, mean, var, scale, bias, 0), 99.7, 207, 101.7, 203);
    HOLDS(NEW(batch_norm_eval, x, mean, var, DMT_NONE, DMT_NONE, 0), -0.3, 3.5, 1.7, 1.5);
    HOLDS(NEW(mse_loss, x, w), (49 + 36 + 1) / 4.0);
    HOLDS(NEW(cross_entropy, x, I32(DIMS(2), VALUES(0, 0))), (log1p(exp(2)) + log1p(exp(-4))) / 2);
    HOLDS(NEW(bce_with_logits, scale, NEW(zeros, DMT_F32, DIMS(2))), (log1p(exp(1)) + log1p(exp(2))) / 2);

    dmt_tensor image = NEW(view, NEW(arange, DMT_F32, 0, 8, 1), DIMS(1, 1, 2, 4));
    dmt_tensor row = NEW(view, image, DIMS(1, 1, 8));
    dmt_convolution settings = {.stride = {3, 1}, .padding = {1, 0}, .dilation = {2, 3}, .groups = 1};
    HOLDS(NEW(conv1d, row, NEW(view, scale, DIMS(1, 1, 2)), DMT_NONE, &settings), 2, 10, 19);
    HOLDS(NEW(conv2d, image, NEW(view, x, DIMS(1, 1, 2, 2)), DMT_NONE, &settings), 38);
    HOLDS(NEW(max_pool1d, row, 2, 3), 1, 4, 7);
    HOLDS(NEW(avg_pool1d, row, 2, 3), 0.5, 3.5, 6.5);
    HOLDS(NEW(max_pool2d, image, 2, 1, 1, 3), 4, 7);
    HOLDS(NEW(avg_pool2d, image, 2, 1, 1, 3), 2, 5);
}

static void norms(void) {
    dmt_tensor x = F32(DIMS(1, 2, 2), VALUES(3, 4, -4, -3)), scale = F32(DIMS(2), VALUES(1, 2));
    double root = sqrt(12.5 + 3.5);
    HOLDS(NEW(group_norm, x, 1, scale, DMT_NONE, 3.5), 3 / root, 4 / root, -8 / root, -6 / root);
    HOLDS(NEW(instance_norm, x, DMT_NONE, scale, 0), 0, 2, 1, 3);
    HOLDS(NEW(rms_norm, x, DIMS(2), scale, 3.5), 3 / root, 8 / root, -4 / root, -6 / root);
    HOLDS(NEW(normalize, x, 1, -1, 1e-12), 3 / 7.0, 4 / 7.0, -4 / 7.0, -3 / 7.0);
    HOLDS(NEW(cosine_similarity, x, scale, 2, 1e-8), 11 / sqrt(125), -10 / sqrt(125));
}

static void losses(void) {
    dmt_tensor x = F32(DIMS(2, 2), VALUES(1, 3, 2, -2)), weight = F32(DIMS(2), VALUES(1, 2));
    dmt_tensor labels = I32(DIMS(2), VALUES(1, 7)), zeros = NEW(zeros, DMT_F32, DIMS(2, 2)), out;
    double first = log1p(exp(2)), second = log1p(exp(-2));
    HOLDS(NEW(cross_entropy_with, x, labels, weight, 7, 0.5, DMT_REDUCE_NONE), 0.25 * first + 1.5 * second, 0);
    HOLDS(NEW(nll_loss, x, labels, weight, 7, DMT_REDUCE_SUM), -6);
    HOLDS(NEW(kl_div, x, zeros, true, DMT_REDUCE_BATCH_MEAN), -2);
    HOLDS(NEW(mse_loss_with, x, zeros, DMT_REDUCE_SUM), 18);
    HOLDS(NEW(l1_loss, x, zeros, DMT_REDUCE_MEAN), 2);
    HOLDS(NEW(smooth_l1_loss, x, zeros, 2, DMT_REDUCE_NONE), 0.25, 2, 1, 1);
    dmt_tensor targets = F32(DIMS(2, 2), VALUES(0, 0, 1, 1));
    HOLDS(NEW(bce_with_logits_with, zeros, targets, DMT_NONE, weight, DMT_REDUCE_SUM), 5 * log(2));
    HOLDS(NEW(bce_with_logits_with, zeros, targets, weight, DMT_NONE, DMT_REDUCE_SUM), 6 * log(2));
    dmt_tensor even = NEW(log_softmax, NEW(zeros, DMT_F32, DIMS(2, 2, 2)), 2), said = I32(DIMS(3), VALUES(0, 0, 0));
    dmt_tensor frames = I32(DIMS(2), VALUES(2, 2)), counts = I32(DIMS(2), VALUES(1, 2));
    HOLDS(NEW(ctc_loss, even, said, frames, counts, 1, true, DMT_REDUCE_NONE), -log(0.75), 0);
    FAILS(DMT_ARGUMENT, "4 is no dmt_reduction", dmt_l1_loss(ctx, x, zeros, 4, &out));
}

void test_operations(void) {
    unary();
    binary();
    views_and_values();
    along_axes();
    layers();
    norms();
    losses();
}
