// Work along whole axes. Core's `Lane` documents each formula, and `src/launch/rowwise.rs` counts
// each one's reductions.

// No operation has this many inputs and no addend.
constexpr int NO_ADDEND = 4;

#define EACH(value) [&](const Element &e) { return value; }

template <class How> DEVICE void position_of(Team &team) {
    const W best = team.reduce<How>(EACH(e[0]));
    team.write_result(team.reduce<Least<i32>>(EACH(e[0] == best || is_nan(e[0]) ? (i32)e.position : highest<i32>())));
}

#if IS_FLOAT

// Times this, numbers whose squares sum to less than its reciprocal can be squared with no underflow.
// Divided by it, any can be with no overflow.
constexpr W RESCALE = (W)(sizeof(W) == 4 ? 0x1p96 : 0x1p600);

// The variance of a row times a factor: a power of two that keeps squares within range.
struct Variance {
    W scaled, factor;
};

// The mean in two parts, so that deviations stay exact when they are far smaller than the elements.
struct Centre {
    W estimate, rest;

    DEVICE Centre(Team &team) {
        // Scaling each term keeps the sum from overflowing.
        const W share = 1 / team.len(), rough = team.sum(EACH(e[0] * share));
        estimate = rough;
        // Deviations that overflow their sum dwarf the rest. It is then 0, or NaN if the mean is.
        const W left = team.sum(EACH(e[0] - rough));
        rest = is_finite(left) ? left / team.len() : rough * 0;
    }

    DEVICE W deviation(W x) const { return (x - estimate) - rest; }

    // The sum of squared deviations over `n - correction`, plus `eps`.
    DEVICE Variance variance(Team &team, W correction, W eps) const {
        const W squares = team.sum(EACH(deviation(e[0]) * deviation(e[0])));
        // With a greater mean the row is constant, and the factor could overflow it.
        const bool is_tiny = squares + eps < 1 / RESCALE && MATH(fabs, estimate) < 1;
        const W factor = !is_finite(squares) ? 1 / RESCALE : is_tiny ? RESCALE : 1;
        const auto scaled = EACH((e[0] * factor - estimate * factor) - rest * factor);
        const W again = team.sum_if(factor != 1, EACH(scaled(e) * scaled(e)));
        const W freedom = greater<W>(team.len() - correction, 0);
        return {(factor != 1 ? again : squares) / freedom + eps * factor * factor, factor};
    }
};

DEVICE void with_moments(const Args &args, Team &team) {
    const Centre centre(team);
    if (OP == Mean) return team.write_result(centre.estimate + centre.rest);
    const bool has_correction = OP == Var || OP == Std;
    const auto [scaled, factor] = has_correction ? centre.variance(team, args.scalar(0), 0) : centre.variance(team, 0, args.scalar(0));
    if (has_correction) return team.write_result(OP == Var ? scaled / factor / factor : MATH(sqrt, scaled) / factor);
    const W scale = factor / MATH(sqrt, scaled);
    const auto normal = EACH(centre.deviation(e[0]) * scale);
    if (OP == InverseStd) return team.write_result(scale);
    if (OP == Normalize) return team.map(2, EACH(normal(e) * e[1]));
    const W total = team.sum(EACH(e[1] * e[2])), dot = team.sum(EACH(e[1] * e[2] * normal(e)));
    const W share = 1 / team.len();
    team.map(3, EACH(scale * (e[1] * e[2] - (total + normal(e) * dot) * share)));
}

DEVICE void with_exponentials(const Args &args, Team &team) {
    const W peak = team.reduce<Greatest<W>>(EACH(e[0]));
    const auto power = EACH(MATH(exp, e[0] - peak));
    const W total = team.sum(power), log_total = MATH(log, total);
    if (OP == Softmax) return team.map(NO_ADDEND, EACH(power(e) / total));
    if (OP == LogSoftmax) return team.map(NO_ADDEND, EACH((e[0] - peak) - log_total));
    // An infinite peak is the answer, and has made the total NaN.
    if (OP == LogSumExp) return team.write_result(is_finite(peak) ? peak + log_total : peak);
    const i64 label = args.read<i64>(1, team.start);
    if (OP == CrossEntropyGrad) {
        const W share = args.read(2, team.start) / (W)args.outer.count;
        return team.map(3, EACH((power(e) / total - ((i64)e.position == label ? 1 : 0)) * share));
    }
    // The loss of one row. Another launch takes the mean.
    if (!team.writes_result()) return;
    const bool is_class = args.admits(label, args.inner.count);
    team.write_result(is_class ? log_total - (team.element(label)[0] - peak) : (W)__uint_as_float(0x7fc00000));
}

DEVICE W bce_with_logits(W x, W target) {
    return ((1 - target) * x - (x < 0 ? x : 0)) + MATH(log1p, MATH(exp, -MATH(fabs, x)));
}

DEVICE void rowwise_on_floats(const Args &args, Team &team) {
    switch (OP) {
    case Mean: case Var: case Std: case InverseStd: case Normalize: case NormalizeGrad:
        return with_moments(args, team);
    case Softmax: case LogSoftmax: case LogSumExp: case CrossEntropy: case CrossEntropyGrad:
        return with_exponentials(args, team);
    case NormalizeWeightGrad: {
        const W sum = team.sum(EACH(e[1] * ((e[0] - e[2]) * e[3])));
        if (team.writes_result()) args.write_adding(4, team.start, sum);
        return;
    }
    case SoftmaxGrad: {
        const W dot = team.sum(EACH(e[1] * e[0]));
        return team.map(2, EACH(e[0] * (e[1] - dot)));
    }
    case LogSoftmaxGrad: {
        const W total = team.sum(EACH(e[1]));
        return team.map(2, EACH(e[1] - MATH(exp, e[0]) * total));
    }
    case Average: return team.write_result(team.sum(EACH(e[0])) / team.len());
    case MseLoss: return team.write_result(team.sum(EACH((e[0] - e[1]) * (e[0] - e[1]))) / team.len());
    case BceWithLogits: return team.write_result(team.sum(EACH(bce_with_logits(e[0], e[1]))) / team.len());
    case MseLossGrad: case BceWithLogitsGrad: {
        const W share = args.read(2, team.start) / team.len();
        return team.map(3, EACH((OP == MseLossGrad ? (e[0] - e[1]) * 2 : logistic(e[0]) - e[1]) * share));
    }
    default: __trap();
    }
}

#else

DEVICE void rowwise_on_floats(const Args &, Team &) { __trap(); }

#endif

DEVICE void rowwise(const Args &args, Team &team) {
    switch (OP) {
    case Sum: {
        const W sum = times(args.scalar(0), team.sum(EACH(has(1) ? times(e[0], e[1]) : e[0])));
        if (team.writes_result()) team.write_result(has(2) ? plus(sum, times(args.scalar(1), args.read(2, team.start))) : sum);
        return;
    }
    case Count: return team.write_result(team.sum(EACH(e[0])));
    case Max: return team.write_result(team.reduce<Greatest<W>>(EACH(e[0])));
    case Min: return team.write_result(team.reduce<Least<W>>(EACH(e[0])));
    case Any: return team.write_result(team.reduce<Greatest<i32>>(EACH((i32)(e[0] != 0))));
    case All: return team.write_result(team.reduce<Least<i32>>(EACH((i32)(e[0] != 0))));
    case ArgMax: return position_of<Greatest<W>>(team);
    case ArgMin: return position_of<Least<W>>(team);
    case CumSum: return team.scan();
    default: return rowwise_on_floats(args, team);
    }
}

KERNEL(args) {
    const u64 rows = BLOCK / (u32)args.teams.team;
    for (u64 first = blockIdx.x * rows; first < args.outer.count; first += gridDim.x * rows) {
        Team team(args, first);
        rowwise(args, team);
    }
}
