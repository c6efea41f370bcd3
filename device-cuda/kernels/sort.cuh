// One pass of a merge sort of each row's positions. Operand 0 holds the elements, and operand 1 the
// sorted runs so far. Without it every run is one position.

DEVICE void merge_runs(const Args &args) {
    const auto &sort = args.sort;
    GRID_STRIDE(job, args.outer.count * sort.pairs * sort.shares) {
        const Offsets at = args.outer.locate(job / sort.shares / sort.pairs);
        const i64 first = job / sort.shares % sort.pairs * 2 * sort.run, begin = job % sort.shares * sort.share;
        // The lengths of the two runs, of which only `count` positions were kept.
        const i64 kept = lesser(sort.run, sort.count);
        const i64 left = lesser(kept, sort.len - first), right = greater<i64>(lesser(kept, sort.len - first - sort.run), 0);
        const i64 end = lesser(begin + sort.share, lesser(left + right, sort.count));
        if (begin >= end) continue;

        const auto position = [&](i64 i) { return has(1) ? args.read<i32>(1, at, first + i) : (i32)(first + i); };
        const auto is_less = [](W a, W b) { return a < b || (is_nan(b) && !is_nan(a)); };
        // A tie goes to the left run, which keeps the sort stable.
        const auto right_is_first = [&](i64 i, i64 j) {
            const W a = args.read(0, at, position(i) * sort.stride), b = args.read(0, at, position(sort.run + j) * sort.stride);
            return sort.is_descending ? is_less(a, b) : is_less(b, a);
        };

        // How many of the first `begin` results come from the left run.
        i64 i = greater<i64>(begin - right, 0);
        for (i64 most = lesser(begin, left); i < most;) {
            const i64 middle = (i + most) / 2;
            if (right_is_first(middle, begin - 1 - middle)) most = middle;
            else i = middle + 1;
        }
        for (i64 place = begin; place < end; place++) {
            const i64 j = place - i;
            const bool takes_right = i == left || (j < right && right_is_first(i, j));
            args.write(at, position(takes_right ? sort.run + j : i++), first + place);
        }
    }
}
