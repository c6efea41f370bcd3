// Elementwise work. Operands 0 to 2 are the inputs, and operand 3 counts places in C order.

constexpr int INPUTS = 3, PLACE = 3;

DEVICE bool is_marked(int k) { return MASK >> k & 1; }

DEVICE W input(const Args &args, int k, const Offsets &at) {
    return has(k) ? args.read(k, at) : args.scalar(0);
}

// One access of 1 to 16 bytes, which are aligned to their number.
DEVICE void move(void *to, const void *from, int bytes) {
    switch (bytes) {
    case 16: *(uint4 *)to = *(const uint4 *)from; break;
    case 8: *(uint2 *)to = *(const uint2 *)from; break;
    case 4: *(u32 *)to = *(const u32 *)from; break;
    case 2: *(u16 *)to = *(const u16 *)from; break;
    default: *(u8 *)to = *(const u8 *)from;
    }
}

DEVICE void map_element(const Args &args, const Offsets &at) {
    W a = input(args, 0, at), b = input(args, 1, at), c = input(args, 2, at);
    args.write(at, formula(args, a, b, c, args.counter(PLACE, at)));
}

// WIDTH neighbours along the first inner loop. MASK marks the inputs that do not vary along it.
DEVICE void map_vector(const Args &args, const Offsets &at) {
    uint4 vectors[INPUTS], results;
#pragma unroll
    for (int k = 0; k < INPUTS; k++) {
        int size = size_of(dtype(k));
        if (has(k)) move(&vectors[k], args.address[k] + at.of[k] * size, is_marked(k) ? size : size * WIDTH);
    }
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        W x[INPUTS];
#pragma unroll
        for (int k = 0; k < INPUTS; k++)
            x[k] = has(k) ? load<W>(&vectors[k], dtype(k), is_marked(k) ? 0 : i) : args.scalar(0);
        i64 place = args.counter(PLACE, at) + i * args.inner.axes[0].strides[PLACE];
        store(&results, dtype(OUTPUT), i, formula(args, x[0], x[1], x[2], place));
    }
    int size = size_of(dtype(OUTPUT));
    move(args.address[OUTPUT] + at.of[OUTPUT] * size, &results, size * WIDTH);
}

// The output runs along the first inner loop, and the inputs in MASK along the second. Those pass
// through shared memory, so that every access to the GPU's memory is of neighbours.
template <int SIDE> DEVICE void map_tiles(const Args &args) {
    constexpr int ROWS = BLOCK / SIDE, STEPS = SIDE / ROWS;
    // The extra column spreads a column over all banks.
    __shared__ W transposed[SIDE][SIDE + 1];
    const Axis &across = args.inner.axes[0], &down = args.inner.axes[1];
    const u32 x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    for (u64 tile = blockIdx.x; tile < args.outer.count; tile += gridDim.x) {
        // The two innermost outer loops count the tiles of a plane.
        const Axis &columns = args.outer.axes[0], &rows = args.outer.axes[1];
        const u64 strip = columns.quotient(tile);
        const u32 width = lesser<i64>(across.len - (tile - strip * columns.len) * SIDE, SIDE);
        const u32 height = lesser<i64>(down.len - (strip - rows.quotient(strip) * rows.len) * SIDE, SIDE);
        const Offsets corner = args.outer.locate(tile);
        const auto at = [&](u32 column, u32 row) { return corner.advanced(column, across).advanced(row, down); };
        // All reads are on their way before the first is needed.
        W values[INPUTS][STEPS];
#pragma unroll
        for (int k = 0; k < INPUTS; k++)
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                const u32 line = y + step * ROWS, column = is_marked(k) ? line : x, row = is_marked(k) ? x : line;
                values[k][step] = column < width && row < height ? input(args, k, at(column, row)) : 0;
            }
#pragma unroll
        for (int k = 0; k < INPUTS; k++) {
            if (!is_marked(k)) continue;
#pragma unroll
            for (int step = 0; step < STEPS; step++) transposed[y + step * ROWS][x] = values[k][step];
            __syncthreads();
#pragma unroll
            for (int step = 0; step < STEPS; step++) values[k][step] = transposed[x][y + step * ROWS];
            __syncthreads();
        }
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            const u32 row = y + step * ROWS;
            if (x >= width || row >= height) continue;
            const Offsets here = at(x, row);
            args.write(here, formula(args, values[0][step], values[1][step], values[2][step], args.counter(PLACE, here)));
        }
    }
}

// WIDTH is 1 for single elements, the length of a vector, or the side of a tile.
KERNEL(args) {
    if (WIDTH == SMALL_TILE) {
        map_tiles<SMALL_TILE>(args);
    } else if (WIDTH == LARGE_TILE) {
        map_tiles<LARGE_TILE>(args);
    } else if (WIDTH == 1) {
        GRID_STRIDE(index, args.outer.count) map_element(args, args.outer.locate(index));
    } else {
        GRID_STRIDE(index, args.outer.count) map_vector(args, args.outer.locate(index));
        // Only a single row can have elements after its last vector.
        const Axis &row = args.inner.axes[0];
        const u64 rest = row.len % WIDTH;
        GRID_STRIDE(index, rest) map_element(args, Offsets{}.advanced(row.len - rest + index, row));
    }
}
