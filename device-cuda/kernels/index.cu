// Reads and sums at the places that operand 1 names. The table's loops leave out its indexed axis.

DEVICE void gather(const Args &args) {
    GRID_STRIDE(element, args.outer.count) {
        const Offsets at = args.outer.locate(element);
        const i64 index = args.read<i64>(1, at);
        args.write(at, args.admits(index, args.table.dim) ? args.read(0, at, index * args.table.stride) : (W)0);
    }
}

// Atomic additions would round differently on every run. Instead each element of the table has one
// owner, which goes through the values in order and adds those that are its own. Each row of the
// grid takes a part of the values, and has a table to itself.
DEVICE void scatter_add(const Args &args) {
    const u64 begin = blockIdx.y * args.table.part_len, past = begin + args.table.part_len;
    const u64 end = past < args.inner.count ? past : args.inner.count;
    GRID_STRIDE(job, args.outer.count * args.table.owners) {
        const i64 owner = job / args.outer.count;
        const Offsets start = args.outer.locate(job % args.outer.count);
        for (u64 position = begin; position < end; position++) {
            const Offsets at = args.inner.locate(position, start);
            const i64 index = args.read<i64>(1, at);
            if ((index & (args.table.owners - 1)) != owner || !args.admits(index, args.table.dim)) continue;
            const i64 further = index * args.table.stride + blockIdx.y * args.table.part_stride;
            args.write(at, plus(args.read(OUTPUT, at, further), args.read(0, at)), further);
        }
    }
}

// A maximum is the same in any order, so atomics will do.
DEVICE void scatter_max(const Args &args) {
    GRID_STRIDE(element, args.outer.count) {
        const Offsets at = args.outer.locate(element);
        const i64 index = args.read<i64>(1, at);
        if (args.admits(index, args.table.dim))
            atomicMax((i32 *)args.address[OUTPUT] + at.of[OUTPUT] + index * args.table.stride, args.read<i32>(0, at));
    }
}

KERNEL(args) {
    if (OP == Gather) gather(args);
    else if (OP == ArgSort) merge_runs(args);
    else if (OP == ScatterMax) scatter_max(args);
    else scatter_add(args);
}
