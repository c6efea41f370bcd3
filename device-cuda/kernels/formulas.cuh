// The value of one element of a map. Core's `Map` documents each formula.

DEVICE W sign_of(W x) { return (W)((x > 0) - (x < 0)); }

// Whether the remainder of a truncating division shows that it rounded up.
DEVICE bool is_opposed(W rest, W divisor) { return rest != 0 && (rest < 0) != (divisor < 0); }

#if IS_FLOAT

DEVICE W modulo(W a, W b) { return MATH(fmod, a, b); }
DEVICE W nearest_whole(W x) {
    const W below = MATH(floor, x);
    return x - below > (W)0.5 ? below + 1 : below;
}

DEVICE W normal_cdf(W x) { return (W)0.5 * (1 + MATH(erf, x * (W)0.70710678118654752440)); }
DEVICE W share_of_greater(W g, W a, W b) { return a < b ? 0 : a == b ? g * (W)0.5 : g; }

// What the output would hold of `x`.
DEVICE W as_stored(W x) {
    switch (dtype(OUTPUT)) {
    case F16: return from_f16(to_f16((float)x));
    case BF16: return from_bf16(to_bf16((float)x));
    default: return x;
    }
}

// SplitMix64, as `Rng::bits_at`.
DEVICE u64 random_bits(const Args &args, i64 place) {
    u64 z = args.random.key + ((u64)place + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    return z ^ z >> 31;
}

DEVICE W formula_of_type(const Args &args, W a, W b, W c, i64 place) {
    const W s0 = args.scalar(0), s1 = args.scalar(1), softplus_threshold = 20;
    switch (OP) {
    case Abs: return MATH(fabs, a);
    case Pow: return b == 3 ? a * a * a : MATH(pow, a, b);
    case LeakyRelu: return a > 0 ? a : a * s0;
    case Exp: return MATH(exp, a);
    case Log: return MATH(log, a);
    case Log1p: return MATH(log1p, a);
    case Sqrt: return MATH(sqrt, a);
    case Rsqrt: return 1 / MATH(sqrt, a);
    case Recip: return 1 / a;
    case Sin: return MATH(sin, a);
    case Cos: return MATH(cos, a);
    case Atan2: return MATH(atan2, a, b);
    case Tanh: return MATH(tanh, a);
    case Sigmoid: return logistic(a);
    case Erf: return MATH(erf, a);
    case Gelu: return a * normal_cdf(a);
    case Silu: return a / (1 + MATH(exp, -a));
    case Softplus: return a > softplus_threshold ? a : MATH(log1p, MATH(exp, a));
    case Floor: return MATH(floor, a);
    case Ceil: return MATH(ceil, a);
    case Round: return MATH(rint, a);
    case AddOverSqrt: return s0 * (a / (MATH(sqrt, b) + args.scalar(2))) + (s1 == 0 ? s1 : s1 * c);

    case ReluGrad: return b <= 0 ? 0 : a;
    case LeakyReluGrad: return b > 0 ? a : a * s0;
    case AbsGrad: return a * sign_of(b);
    case ClampGrad: return b >= s0 && b <= s1 ? a : 0;
    case TanhGrad: return a * (1 - b * b);
    case SigmoidGrad: return a * (1 - b) * b;
    case GeluGrad: return a * (normal_cdf(b) + b * MATH(exp, b * b * (W)-0.5) * (W)0.39894228040143267794);
    case SiluGrad: {
        W gate = logistic(b);
        return a * gate * (1 + b * (1 - gate));
    }
    case SoftplusGrad: return b > softplus_threshold ? a : a * logistic(b);
    case MaximumGrad: return share_of_greater(a, b, c);
    case MinimumGrad: return share_of_greater(a, c, b);

    case Uniform: {
        u64 bits = random_bits(args, place);
        W unit = sizeof(W) == 8 ? (W)(bits >> 11) * (W)0x1p-53 : (W)(u32)(bits >> 40) * (W)0x1p-24;
        W value = s0 + unit * (s1 - s0);
        return as_stored(value) < as_stored(s1) ? value : s0;
    }
    case Normal: {
        u64 bits = random_bits(args, place);
        W u = (W)((u32)(bits >> 32) | 1) * (W)0x1p-32, v = (W)(u32)bits * (W)0x1p-32;
        return s0 + s1 * MATH(sqrt, -2 * MATH(log, u)) * MATH(cos, (W)6.28318530717958647692 * v);
    }
    case Dropout: return a * ((u32)(random_bits(args, place) >> 32) < (u32)args.random.drop_threshold ? 0 : s0);
    default: __trap(); return 0;
    }
}

#else

DEVICE W modulo(W a, W b) { return b == 0 || b == -1 ? 0 : a % b; }
DEVICE W nearest_whole(W x) { return x; }

DEVICE W formula_of_type(const Args &, W a, W b, W, i64) {
    switch (OP) {
    case Abs: return a < 0 ? negated(a) : a;
    case Pow: {
        // With a negative exponent only 1 and -1 do not truncate to 0.
        W power = b >= 0 || a == 1 || a == -1;
        for (u64 bits = b < 0 ? -(u64)b : (u64)b; bits != 0; bits >>= 1, a = times(a, a))
            if (bits & 1) power = times(power, a);
        return power;
    }
    case BitAnd: return a & b;
    case BitOr: return a | b;
    case BitXor: return a ^ b;
    case BitNot: return dtype(OUTPUT) == Bool ? !a : ~a;
    default: __trap(); return 0;
    }
}

#endif

// `a`, `b` and `c` are the inputs in their order, with scalar 0 for those that are absent.
DEVICE W formula(const Args &args, W a, W b, W c, i64 place) {
    const W s0 = args.scalar(0), s1 = args.scalar(1);
    switch (OP) {
    case Fill: return s0;
    case Cast: return a;
    case Scale: {
        W scaled = times(s0, has(1) ? times(a, b) : a);
        return has(2) ? plus(scaled, times(s1, c)) : scaled;
    }
    case Neg: return negated(a);
    case Sign: return sign_of(a);
    case Square: return times(a, a);
    case Affine: return plus(times(a, s0), s1);
    case ScalarOver: return over(s0, a);
    case Clamp: return lesser(greater(a, s0), s1);
    case Relu: return a < 0 ? 0 : a;
    case Add: return plus(a, b);
    case Sub: return minus(a, b);
    case Mul: return times(a, b);
    case Div: return over(a, b);
    case Remainder: {
        const W rest = modulo(a, b);
        return is_opposed(rest, b) ? plus(rest, b) : rest;
    }
    case FloorDivide: {
        const W rest = modulo(a, b), quotient = minus(over(minus(a, rest), b), (W)is_opposed(rest, b));
        return b == 0 ? over(a, b) : quotient == 0 ? times(over(a, b), (W)0) : nearest_whole(quotient);
    }
    case Maximum: return maximum(a, b);
    case Minimum: return minimum(a, b);
    case Eq: return a == b;
    case Ne: return a != b;
    case Lt: return a < b;
    case Le: return a <= b;
    case Gt: return a > b;
    case Ge: return a >= b;
    case IsInf: return !is_finite(a) && !is_nan(a);
    case IsFinite: return is_finite(a);
    case Where: return a != 0 ? b : c;
    case MaskedFill: return a != 0 ? s0 : b;
    case Arange: return plus(s0, times((W)place, s1));
    default: return formula_of_type(args, a, b, c, place);
    }
}
