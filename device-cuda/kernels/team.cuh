// The threads that share a row. An operation is some reductions of the row, then one
// `write_result` or `map`. A row is what core's API calls a lane, and has nothing to do with a warp's.
//
// A long row is cut into parts, one for each `blockIdx.y`, and the kernel is then launched once
// for each reduction and once more. Launch `stage` joins what the parts stored for the earlier reductions,
// works out its own, and skips the rest. No order depends on timing, so sums are repeatable.

constexpr u32 WARP = 32;

struct Adding {
    DEVICE static W none() { return 0; }
    DEVICE static W join(W a, W b) { return plus(a, b); }
};

template <class T> struct Greatest {
    DEVICE static T none() { return lowest<T>(); }
    DEVICE static T join(T a, T b) { return maximum(a, b); }
};

template <class T> struct Least {
    DEVICE static T none() { return highest<T>(); }
    DEVICE static T join(T a, T b) { return minimum(a, b); }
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
    u64 row, begin, end, reductions = 0;
    Offsets start;

    DEVICE Team(const Args &args, u64 first_row) : args(args), size(args.teams.team), gap(args.teams.gap) {
        member = threadIdx.x / gap % size;
        row = first_row + threadIdx.x % gap + threadIdx.x / (gap * size) * gap;
        begin = blockIdx.y * args.teams.part_len;
        end = begin + args.teams.part_len < args.inner.count ? begin + args.teams.part_len : args.inner.count;
        // A team past the last row has no elements, but still comes to every barrier.
        start = args.outer.locate(is_live() ? row : 0);
    }

    DEVICE bool is_live() const { return row < args.outer.count; }
    DEVICE bool is_split() const { return args.teams.parts > 1; }
    DEVICE bool is_finishing() const { return is_live() && (!is_split() || reductions == args.teams.stage); }
    DEVICE W len() const { return (W)args.inner.count; }

    // MASK is 1 if the row is a single loop.
    DEVICE Element element(u64 position) const {
        return {args, MASK ? start.advanced(position, args.inner.axes[0]) : args.inner.locate(position, start), position};
    }

    // Joins the members' values, and gives the result to them all.
    template <class How, class T> DEVICE T share(T x) const {
        const u32 span = gap * size;
        for (u32 distance = gap; distance < span && distance < WARP; distance *= 2)
            x = How::join(x, __shfl_xor_sync(~0u, x, distance));
        if (span <= WARP || size == 1) return x;
        __shared__ T exchange[BLOCK];
        exchange[threadIdx.x] = x;
        __syncthreads();
        const u32 step = gap > WARP ? gap : WARP, first = threadIdx.x / span * span + threadIdx.x % gap;
        x = exchange[first];
        for (u32 further = step; further < span; further += step) x = How::join(x, exchange[first + further]);
        __syncthreads();
        return x;
    }

    template <class T> DEVICE T &partial(u64 reduction, u64 part) const {
        return *(T *)(args.teams.partials + (reduction * args.teams.parts + part) * args.outer.count + row);
    }

    template <class How, class T> DEVICE T join_parts(u64 reduction, u64 parts) const {
        Running<How, T> running;
        if (is_live())
            for (u64 part = member; part < parts; part += size) running.add(partial<T>(reduction, part));
        return share<How>(running.sum);
    }

    template <class How, class T, class Term> DEVICE T reduce_elements(Term term) const {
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
    template <class How, class T, class Term> DEVICE T reduce_vectors(Term term) const {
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

    template <class How, class Term> DEVICE auto reduce(Term term) -> decltype(How::none()) {
        typedef decltype(How::none()) T;
        const u64 reduction = reductions++;
        if (is_split() && reduction < args.teams.stage) return join_parts<How, T>(reduction, args.teams.parts);
        if (is_split() && reduction > args.teams.stage) return How::none();
        const T result = share<How>(WIDTH > 1 ? reduce_vectors<How, T>(term) : reduce_elements<How, T>(term));
        if (is_split() && is_live() && member == 0) partial<T>(reduction, blockIdx.y) = result;
        return result;
    }

    template <class Term> DEVICE W sum(Term term) { return reduce<Adding>(term); }

    // A sum that reads nothing unless the row needs it. Other teams of the block may, so it still comes to every barrier.
    template <class Term> DEVICE W sum_if(bool is_needed, Term term) {
        const u64 whole = end;
        if (!is_needed) end = begin;
        const W result = sum(term);
        end = whole;
        return result;
    }

    // Whether this thread writes the row's one result.
    DEVICE bool writes_result() const { return is_finishing() && member == 0; }

    template <class T> DEVICE void write_result(T x) const {
        if (writes_result()) args.write(start, x);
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
            if (args.teams.stage == 0) return (void)sum([](const Element &e) { return e[0]; });
            before.add(join_parts<Adding, W>(0, blockIdx.y));
        }
        __shared__ W exchange[BLOCK];
        for (u64 first = begin; first < end; first += size) {
            const bool is_within = is_live() && first + member < end;
            const Element each = element(is_within ? first + member : begin);
            W x = is_within ? each[0] : 0, all = x;
            for (u32 distance = 1; distance < size; distance *= 2) {
                exchange[threadIdx.x] = x;
                __syncthreads();
                if (member >= distance) x = plus(exchange[threadIdx.x - distance * gap], x);
                // After the last round this is the last member's sum.
                const u32 last = threadIdx.x + (size - 1 - member) * gap;
                all = plus(exchange[last - distance * gap], exchange[last]);
                __syncthreads();
            }
            Total upto = before;
            upto.add(x);
            if (is_within) args.write(each.at, upto.sum);
            before.add(all);
        }
    }
};
