// Pooling, and the rearrangements that turn a convolution into matrix products. A thread gathers
// all that its element needs, so no two write to one place.
//
// Operands 0 and 1 are the inputs and 2 is the addend. Operands 3 and 4 count the row and the column
// of `x`. The two inner loops have the inputs' strides within a plane, and the windows' as lengths.
// MASK has a small window's height and width, a byte each, so that its loops unroll. Otherwise it is 0.
// WIDTH is 1 if a thread makes a whole window of a pool's gradient, and not one element. It is 2 if
// a pool's windows may be dilated or lie partly beside `x`.

constexpr int ADDEND = 2, ROW = 3, COLUMN = 4;
#define IS_PADDED (WIDTH == 2)

// `I` holds any position or distance within a plane.
template <class I> struct Planes {
    struct Position {
        I row, column;
    };

    // The windows along one side of the plane.
    struct Edge {
        const Axis &axis;
        I input, output, kernel, dilation, tap_stride, stride, padding, counted_start, counted_end;

        DEVICE Edge(const Axis &axis, const Side &side, int known_kernel)
            : axis(axis), input(side.input), output(side.output), kernel(MASK ? known_kernel : side.kernel),
              dilation(side.dilation), tap_stride(side.tap_stride), stride(axis.len),
              padding(IS_PADDED ? side.padding : 0), counted_start(side.counted_start), counted_end(side.counted_end) {}

        DEVICE bool holds(I q) const { return q >= 0 && q < input; }

        // The distance between a pool's taps, and from its first to past its last.
        DEVICE I gap() const { return IS_PADDED ? dilation : 1; }
        DEVICE I reach() const { return (kernel - 1) * gap() + 1; }

        // Where the pooling window of a position of `y` starts in `x`.
        DEVICE I corner(I position) const { return position * stride - padding; }

        // The taps that a mean counts, of the window that starts at `first`.
        DEVICE I counted(I first) const {
            const auto before = [&](I q) { return q <= first ? (I)0 : lesser<I>((q - first - 1) / dilation + 1, kernel); };
            return IS_PADDED ? before(counted_end) - before(counted_start) : kernel;
        }

        // The positions of `y` whose pooling windows span `q`, which counts from the start of the padding.
        DEVICE I first_covering(I q) const { return q < reach() ? 0 : (I)axis.quotient(q - reach()) + 1; }
        DEVICE I last_covering(I q) const { return lesser<I>(axis.quotient(q), output - 1); }
        DEVICE bool has_tap(I position, I q) const { return (q - position * stride) % gap() == 0; }

        // The position of `y` whose tap lies on `q`, or -1.
        DEVICE I source(I q, I tap) const {
            const I corner = q - tap * dilation, position = axis.quotient(corner < 0 ? 0 : corner);
            return position * stride == corner && position < output ? position : -1;
        }
    };

    const Args &args;
    const Offsets at;
    const Edge down = {args.inner.axes[0], args.sides[0], MASK >> 8};
    const Edge across = {args.inner.axes[1], args.sides[1], MASK & 255};
    const Position here = {(I)args.counter(ROW, at), (I)args.counter(COLUMN, at)};

    DEVICE W read(int k, Position p, I further = 0) const {
        return args.read(k, at, p.row * (I)down.axis.strides[k] + p.column * (I)across.axis.strides[k] + further);
    }

    // Visits each tap's place in the window.
    template <class Visit> DEVICE void each_tap(Visit visit) const {
        for (I i = 0; i < down.kernel; i++)
            for (I j = 0; j < across.kernel; j++) visit(i, j);
    }

    // Visits the places of a pooling window's taps on `x`.
    template <class Visit> DEVICE void each_place(Position corner, Visit visit) const {
        each_tap([&](I i, I j) {
            const Position p = {corner.row + i * down.gap(), corner.column + j * across.gap()};
            if (!IS_PADDED || (down.holds(p.row) && across.holds(p.column))) visit(p);
        });
    }

    DEVICE Position corner_of(Position p) const { return {down.corner(p.row), across.corner(p.column)}; }
    DEVICE W divisor(Position corner) const { return (W)((i64)down.counted(corner.row) * across.counted(corner.column)); }
    DEVICE I unfolded(I i, I j) const { return i * down.tap_stride + j * across.tap_stride; }

    // The last NaN of a window of operand `k`, or else the first of its greatest elements.
    DEVICE Position winner(int k, Position corner) const {
        Position found = corner;
        W best = lowest<W>();
        bool is_first = IS_PADDED;
        each_place(corner, [&](Position p) {
            const W x = read(k, p);
            if (is_first || x > best || is_nan(x)) best = x, found = p;
            is_first = false;
        });
        return found;
    }

    // Visits the positions of `y` whose pooling windows have a tap on this one of `x`.
    template <class Visit> DEVICE void each_covering(Visit visit) const {
#pragma unroll 1
        for (I row = down.first_covering(here.row); row <= down.last_covering(here.row); row++)
#pragma unroll 1
            for (I column = across.first_covering(here.column); column <= across.last_covering(here.column); column++)
                if (down.has_tap(row, here.row) && across.has_tap(column, here.column)) visit(Position{row, column});
    }

    // Copies the window of `x` to a column of the output, with zeros for the padding.
    DEVICE void unfold() const {
        const auto tap = [&](I i, I j) {
            const Position p = {here.row + i * down.dilation, here.column + j * across.dilation};
            return down.holds(p.row) && across.holds(p.column) ? read(0, p) : (W)0;
        };
        if (!MASK) return each_tap([&](I i, I j) { args.write(at, tap(i, j), unfolded(i, j)); });
        // The compiler would not move a read above a write, so each would wait for the one before.
        W window[SMALL_WINDOW];
        each_tap([&](I i, I j) { window[i * across.kernel + j] = tap(i, j); });
        each_tap([&](I i, I j) { args.write(at, window[i * across.kernel + j], unfolded(i, j)); });
    }

    // The gradient under one of windows that lie side by side. Those past the last reach the edge of `x`.
    DEVICE void spread() const {
        const Position p = {(I)down.axis.quotient(here.row), (I)across.axis.quotient(here.column)};
        const bool is_whole = p.row < down.output && p.column < across.output;
        const W gradient = is_whole ? read(0, p) : (W)0;
        const Position won = is_whole && OP == MaxPoolGrad ? winner(1, here) : here;
        each_tap([&](I i, I j) {
            if (!down.holds(here.row + i) || !across.holds(here.column + j)) return;
            const bool has_won = here.row + i == won.row && here.column + j == won.column;
            const W share = OP == MaxPoolGrad ? (has_won ? gradient : (W)0) : over(gradient, divisor(here));
            args.write_adding(ADDEND, at.advanced(i, down.axis).advanced(j, across.axis), plus((W)0, share));
        });
    }

    DEVICE W value() const {
        Total total;
        switch (OP) {
        // The sum of all that `unfold` would have copied from this position.
        case Fold:
            each_tap([&](I i, I j) {
                const Position p = {down.source(here.row, i), across.source(here.column, j)};
                total.add(p.row >= 0 && p.column >= 0 ? read(0, p, unfolded(i, j)) : (W)0);
            });
            return total.sum;
        case MaxPool: return read(0, winner(0, here));
        case MaxPoolPick: return read(0, winner(1, here));
        case MaxPoolGrad:
            each_covering([&](Position p) {
                const W gradient = read(0, p);
                const Position won = winner(1, corner_of(p));
                total.add(won.row + down.padding == here.row && won.column + across.padding == here.column ? gradient : (W)0);
            });
            return total.sum;
        case AvgPool:
            each_place(here, [&](Position p) { total.add(read(0, p)); });
            return over(total.sum, divisor(here));
        case AvgPoolGrad:
            each_covering([&](Position p) { total.add(IS_PADDED ? over(read(0, p), divisor(corner_of(p))) : read(0, p)); });
            return IS_PADDED ? total.sum : over(total.sum, divisor(here));
        default: __trap(); return 0;
        }
    }

    DEVICE void write() const {
        if (OP == Unfold) unfold();
        else if ((OP == MaxPoolGrad || OP == AvgPoolGrad) && WIDTH == 1) spread();
        else args.write_adding(ADDEND, at, value());
    }
};

KERNEL(args) {
    GRID_STRIDE(element, args.outer.count) {
        const Offsets at = args.outer.locate(element);
        if (LARGE) Planes<i64>{args, at}.write();
        else Planes<i32>{args, at}.write();
    }
}
