// The one argument of every kernel. `src/args.rs` fills it in.

struct Axis {
    u64 len;
    u32 magic, shift;
    i64 strides[OPERANDS];

    // `index / len`. Below 2^31 a multiplication does it.
    DEVICE u64 quotient(u64 index) const {
        if (LARGE) return index / len;
        return (__umulhi((u32)index, magic) + (u32)index) >> shift;
    }
};

// A distance in each operand, in elements.
struct Offsets {
    i64 of[OPERANDS];

    DEVICE Offsets advanced(u64 count, const Axis &axis) const {
        Offsets moved;
#pragma unroll
        for (int k = 0; k < OPERANDS; k++)
            moved.of[k] = LARGE ? of[k] + (i64)count * axis.strides[k]
                                : (i64)((i32)of[k] + (i32)count * (i32)axis.strides[k]);
        return moved;
    }
};

// At least one loop, innermost first.
struct Nest {
    u64 count, rank;
    Axis axes[MAX_LOOPS];

    DEVICE Offsets locate(u64 index, Offsets at = {}) const {
        int last = (int)rank - 1;
#pragma unroll 1
        for (int a = 0; a < last; a++) {
            u64 rest = axes[a].quotient(index);
            at = at.advanced(index - rest * axes[a].len, axes[a]);
            index = rest;
        }
        return at.advanced(index, axes[last]);
    }
};

// The first index out of range since the host last looked.
struct Fault {
    u32 op_plus_one, unused;
    i64 index, dim;
};

struct Side {
    i64 input, output, kernel, dilation, tap_stride, padding, counted_start, counted_end;
};

DEVICE int dtype(int k) { return DTYPES >> 4 * k & 15; }
DEVICE bool has(int k) { return dtype(k) != ABSENT; }

struct Args {
    char *address[OPERANDS];
    i64 scalars[3];
    Fault *fault;
    Nest outer, inner;
    union {
        struct { u64 team, gap, parts, part_len, stage; u64 *partials; } teams;
        struct { i64 dim, stride, owners, part_len, part_stride; } table;
        struct { i64 len, stride, count, is_descending, run, pairs, shares, share; } sort;
        struct { u64 key, drop_threshold; } random;
        Side sides[2];
    };

    DEVICE W scalar(int k) const {
        return IS_FLOAT ? (W)__longlong_as_double(scalars[k]) : (W)scalars[k];
    }

    template <class T = W> DEVICE T read(int k, const Offsets &at, i64 further = 0) const {
        return load<T>(address[k], dtype(k), at.of[k] + further);
    }

    template <class T> DEVICE void write(const Offsets &at, T x, i64 further = 0) const {
        store(address[OUTPUT], dtype(OUTPUT), at.of[OUTPUT] + further, x);
    }

    // Writes `x`, plus operand `k` if there is one.
    DEVICE void write_adding(int k, const Offsets &at, W x) const {
        write(at, has(k) ? plus(x, read(k, at)) : x);
    }

    // An operand that has no memory counts places instead, from its address.
    DEVICE i64 counter(int k, const Offsets &at) const { return (i64)address[k] + at.of[k]; }

    // Whether an index may be followed. If not, the host hears of it.
    DEVICE bool admits(i64 index, i64 dim) const {
        if (index >= 0 && index < dim) return true;
        if (atomicCAS(&fault->op_plus_one, 0u, (u32)OP + 1) == 0) {
            fault->index = index;
            fault->dim = dim;
        }
        return false;
    }
};

static_assert(sizeof(Args) == ARGS_BYTES, "the host has another layout");

#define GRID_STRIDE(index, count) \
    for (u64 index = (u64)blockIdx.x * BLOCK + threadIdx.x; index < (count); index += (u64)gridDim.x * BLOCK)
