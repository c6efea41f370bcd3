/* What the tests share. A check that fails ends the program. */

#ifndef SUPPORT_H
#define SUPPORT_H

#include <stdlib.h>
#include <string.h>

#include "demitasse.h"

/* The context that the macros use. Each test starts with a new one. */
extern dmt_context *ctx;

#define HERE __FILE__, __LINE__
#define CHECK(condition) check(HERE, condition, #condition)
#define OK(call) check_status(HERE, call, DMT_OK, NULL)
/* The call gives that status, and the message of `ctx` has those words. */
#define FAILS(status, words, call) check_status(HERE, call, status, words)

/* A pointer and a length. */
#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define DIMS(...) LIST(size_t, __VA_ARGS__)
#define AXES(...) LIST(ptrdiff_t, __VA_ARGS__)
#define VALUES(...) LIST(double, __VA_ARGS__)

/* The handle that dmt_NAME(ctx, ...) makes. Each use has a place of its own for it, so uses nest. */
#define NEW(name, ...) NEW_AT(__COUNTER__, name, __VA_ARGS__)
#define NEW_AT(place, name, ...) (OK(dmt_##name(ctx, __VA_ARGS__, &made[place])), made[place])
extern dmt_handle made[512];
/* The tensor's elements, in C order, are close to those. */
#define HOLDS(tensor, ...) check_values(HERE, tensor, VALUES(__VA_ARGS__))

void check(const char *file, int line, bool condition, const char *text);
void check_status(const char *file, int line, dmt_status status, dmt_status expected, const char *words);
void check_values(const char *file, int line, dmt_tensor x, const double *expected, size_t count);

dmt_tensor typed(dmt_dtype dtype, const size_t *dims, size_t rank, const double *values, size_t count);
#define F32(...) typed(DMT_F32, __VA_ARGS__)
#define I32(...) typed(DMT_I32, __VA_ARGS__)

dmt_report report(void);

/* Callbacks on the C heap. They fail once `allocations_left` is 0, unless it is negative. */
extern long allocations_left;
dmt_config heap_config(size_t handles);

/* Destroys `ctx`, checks that it gave back every block, and makes a new one in a buffer of that size. */
void start(size_t bytes, dmt_config config);

void test_training(void), test_misuse(void), test_operations(void), test_gradients(void), test_outside(void),
    test_files(void), test_plans(void), test_windows(void), test_audio(void), test_store(void);

#endif
