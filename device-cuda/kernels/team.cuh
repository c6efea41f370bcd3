// The threads that share a lane. An operation is some folds over the lane, then one `reduce` or `map`.
//
// A long lane is cut into parts, one for each row of the grid, and the kernel is then launched once
// for each fold and once more. Launch `stage` joins what the parts stored for the earlier folds,
// works out its own, and skips the rest. No order depends on timing, so sums are repeatable.

constexpr u32 WARP = 32;

struct Adding {
    DEVICE static W none() { return 0; }
    DEVICE static W join(W a, W b) { return plus(a, b); }
};

template <class T> struct Greatest {
    DEVICE static T none() { return lowest<T>(); }
    DEVICE static T join(T a, T b) { return greater(a, b); }
};

template <class T> struct Least {
    DEVICE static T none() { return highest<T>(); }
    DEVICE static T join(T a, T b) { return lesser(a, b); }
};

template <class How, class T> struct Running {
    T sum = How::none();
    DEVICE void add(T x) { sum = How::join(sum, x); }
};
template <> struct Running<Adding, W> : Total {};

struct Element {
    const Args &args;
    Offsets at;
    u64 position;
    // Input 0, if it came in a vector.
    bool is_read = false;
    W first = 0;

    DEVICE W operator[](int k) const { return k == 0 && is_read ? first : args.read(k, at); }
};

struct Team {
    const Args &args;
    // The members are `gap` threads apart. Both numbers are powers of two.
    u32 size, gap, member;
    u64 lane, begin, end, folds = 0;
    Offsets start;

    DEVICE Team(const Args &args, u64 first_lane) : args(args), size(args.lanes.team), gap(args.lanes.gap) {
        member = threadIdx.x / gap % size;
        lane = first_lane + threadIdx.x % gap + threadIdx.x / (gap * size) * gap;
        begin = blockIdx.y * args.lanes.part_len;
        end = begin + args.lanes.part_len < args.inner.count ? begin + args.lanes.part_len : args.inner.count;
        // A team past the last lane has no elements, but still comes to every barrier.
        start = args.outer.locate(is_live() ? lane : 0);
    }

    DEVICE bool is_live() const { return lane < args.outer.count; }
    DEVICE bool is_split() const { return args.lanes.parts > 1; }
    DEVICE bool is_finishing() const { return is_live() && (!is_split() || folds == args.lanes.stage); }
    DEVICE W len() const { return (W)args.inner.count; }

    // MASK is 1 if the lane is a single loop.
    DEVICE Element element(u64 position) const {
        return {args, MASK ? start.advanced(position, args.inner.axes[0]) : args.inner.locate(position, start), position};
    }

    // Joins the members' values, and gives the result to them all.
    template <class How, class T> DEVICE T share(T x) const {
        const u32 span = gap * size;
        for (u32 distance = gap; distance < span && distance < WARP; distance *= 2)
            x = How::join(x, __shfl_xor_sync(~0u, x, distance));
        if (span <= WARP || size == 1) return x;
        __shared__ T board[BLOCK];
        board[threadIdx.x] = x;
        __syncthreads();
        const u32 step = gap > WARP ? gap : WARP, first = threadIdx.x / span * span + threadIdx.x % gap;
        x = board[first];
        for (u32 further = step; further < span; further += step) x = How::join(x, board[first + further]);
        __syncthreads();
        return x;
    }

    template <class T> DEVICE T &partial(u64 fold, u64 part) const {
        return *(T *)(args.lanes.partials + (fold * args.lanes.parts + part) * args.outer.count + lane);
    }

    template <class How, class T> DEVICE T join_parts(u64 fold, u64 parts) const {
        Running<How, T> running;
        if (is_live())
            for (u64 part = member; part < parts; part += size) running.add(partial<T>(fold, part));
        return share<How>(running.sum);
    }

    template <class How, class T, class Term> DEVICE T fold_elements(Term term) const {
        Running<How, T> running;
        u64 position = is_live() ? begin + member : end;
        // Four reads are on their way at once.
        for (; position + 3 * size < end; position += 4 * size) {
            T terms[4];
#pragma unroll
            for (int i = 0; i < 4; i++) terms[i] = term(element(position + i * size));
            running.add(How::join(How::join(terms[0], terms[1]), How::join(terms[2], terms[3])));
        }
#pragma unroll 1
        for (; position < end; position += size) running.add(term(element(position)));
        return running.sum;
    }

    // WIDTH elements of input 0 make 16 aligned bytes.
    template <class How, class T, class Term> DEVICE T fold_vectors(Term term) const {
        Running<How, T> running;
#pragma unroll 2
        for (u64 position = is_live() ? begin + member * WIDTH : end; position < end; position += size * WIDTH) {
            const uint4 vector = *(const uint4 *)(args.address[0] + element(position).at.of[0] * size_of(dtype(0)));
            T sum = How::none();
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                Element each = element(position + i);
                each.is_read = true, each.first = load<W>(&vector, dtype(0), i);
                sum = How::join(sum, term(each));
            }
            running.add(sum);
        }
        return running.sum;
    }

    template <class How, class Term> DEVICE auto fold(Term term) -> decltype(How::none()) {
        typedef decltype(How::none()) T;
        const u64 turn = folds++;
        if (is_split() && turn < args.lanes.stage) return join_parts<How, T>(turn, args.lanes.parts);
        if (is_split() && turn > args.lanes.stage) return How::none();
        const T result = share<How>(WIDTH > 1 ? fold_vectors<How, T>(term) : fold_elements<How, T>(term));
        if (is_split() && is_live() && member == 0) partial<T>(turn, blockIdx.y) = result;
        return result;
    }

    template <class Term> DEVICE W sum(Term term) { return fold<Adding>(term); }

    // Whether this thread writes the lane's one result.
    DEVICE bool reduces() const { return is_finishing() && member == 0; }

    template <class T> DEVICE void reduce(T x) const {
        if (reduces()) args.write(start, x);
    }

    // Writes each element's value, plus operand `addend` if there is one.
    template <class Value> DEVICE void map(int addend, Value value) const {
        if (!is_finishing()) return;
        const auto result = [&](u64 position) {
            const Element each = element(position);
            return has(addend) ? plus((W)value(each), each[addend]) : (W)value(each);
        };
        u64 position = begin + member;
        // The compiler would not move a read above a write, so each would wait for the one before.
        for (; position + 3 * size < end; position += 4 * size) {
            W results[4];
#pragma unroll
            for (int i = 0; i < 4; i++) results[i] = result(position + i * size);
#pragma unroll
            for (int i = 0; i < 4; i++) args.write(element(position + i * size).at, results[i]);
        }
#pragma unroll 1
        for (; position < end; position += size) args.write(element(position).at, result(position));
    }

    // Writes the running sums of input 0.
    DEVICE void scan() {
        Total before;
        if (is_split()) {
            if (args.lanes.stage == 0) return (void)sum([](const Element &e) { return e[0]; });
            before.add(join_parts<Adding, W>(0, blockIdx.y));
        }
        __shared__ W board[BLOCK];
        for (u64 first = begin; first < end; first += size) {
            const bool is_within = is_live() && first + member < end;
            const Element each = element(is_within ? first + member : begin);
            W x = is_within ? each[0] : 0, all = x;
            for (u32 distance = 1; distance < size; distance *= 2) {
                board[threadIdx.x] = x;
                __syncthreads();
                if (member >= distance) x = plus(board[threadIdx.x - distance * gap], x);
                // After the last round this is the last member's sum.
                const u32 last = threadIdx.x + (size - 1 - member) * gap;
                all = plus(board[last - distance * gap], board[last]);
                __syncthreads();
            }
            Total upto = before;
            upto.add(x);
            if (is_within) args.write(each.at, upto.sum);
            before.add(all);
        }
    }
};
