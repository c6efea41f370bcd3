// Stands for `kernels/gpu.cuh` and for CUDA itself, so that the kernels run on the host in tests.
//
// Each thread of a block is a fiber, which runs until it ends or comes to a barrier or a shuffle.

#include <stdint.h>
#include <ucontext.h>

#define DEVICE inline
#define KERNEL(args) static void run(const Args &args)
#define __shared__ static

extern "C" {
#define UNARY(name) double name(double); float name##f(float);
UNARY(fabs) UNARY(exp) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(sin) UNARY(cos) UNARY(tanh) UNARY(erf)
UNARY(floor) UNARY(ceil) UNARY(rint)
#define BINARY(name) double name(double, double); float name##f(float, float);
BINARY(pow) BINARY(fmod) BINARY(atan2)
}

struct alignas(16) uint4 { uint32_t x, y, z, w; };
struct alignas(8) uint2 { uint32_t x, y; };
static struct { uint32_t x, y; } threadIdx, blockIdx, gridDim;

static float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
static uint32_t __float_as_uint(float x) { return __builtin_bit_cast(uint32_t, x); }
static double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
static uint32_t __umulhi(uint32_t a, uint32_t b) { return (uint64_t)a * b >> 32; }
static float from_f16(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
static uint16_t to_f16(float x) { return __builtin_bit_cast(uint16_t, (_Float16)x); }

static uint32_t atomicCAS(uint32_t *at, uint32_t expected, uint32_t value) {
    uint32_t old = *at;
    if (old == expected) *at = value;
    return old;
}

static void atomicMax(int *at, int value) { *at = *at < value ? value : *at; }

namespace fibers {

enum State { Ready, AtShuffle, AtBarrier, Ended, Trapped };
constexpr int MOST = 1024, STACK_BYTES = 32 << 10;

#ifdef __x86_64__
// `swapcontext` makes a system call, which would take most of the time.
struct Context { void **stack; };

__attribute__((naked, noinline, no_sanitize("address", "undefined"))) static void jump(Context *, Context *) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov (%rsi), %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

static void begin(Context *context, char *stack, void (*entry)()) {
    context->stack = (void **)(stack + STACK_BYTES) - 8;
    context->stack[6] = (void *)entry;
}
#else
typedef ucontext_t Context;

static void jump(Context *from, Context *to) { swapcontext(from, to); }

static void begin(Context *context, char *stack, void (*entry)()) {
    getcontext(context);
    context->uc_stack = {stack, 0, STACK_BYTES};
    makecontext(context, entry, 0);
}
#endif

static Context scheduler, contexts[MOST];
static State states[MOST];
static uint64_t offered[MOST], received[MOST];
static uint32_t partners[MOST];
alignas(16) static char stacks[MOST][STACK_BYTES];

static void wait(State state) {
    states[threadIdx.x] = state;
    jump(&contexts[threadIdx.x], &scheduler);
}

}  // namespace fibers

static void __syncthreads() { fibers::wait(fibers::AtBarrier); }
static void __trap() { fibers::wait(fibers::Trapped); }

template <class T> static T __shfl_xor_sync(uint32_t mask, T x, uint32_t distance) {
    if (mask != ~0u || distance >= 32) __trap();
    __builtin_memcpy(&fibers::offered[threadIdx.x], &x, sizeof x);
    fibers::partners[threadIdx.x] = threadIdx.x ^ distance;
    fibers::wait(fibers::AtShuffle);
    __builtin_memcpy(&x, &fibers::received[threadIdx.x], sizeof x);
    return x;
}

// Variables here, so that one build serves all the kernels of a program.
static int OP, DTYPES, LARGE, WIDTH, MASK;
