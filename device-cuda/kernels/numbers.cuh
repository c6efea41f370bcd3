// Elements of every dtype, and arithmetic that is total, as in the portable kernels.
//
// `W` is the type that a kernel computes in. The settings OP, DTYPES, LARGE, WIDTH and MASK are
// constants in a real build, so every `switch` on them, and on a dtype, leaves one case.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;

template <class T> struct Type;
template <> struct Type<float> { typedef float Wrapping; static constexpr bool is_float = true; };
template <> struct Type<double> { typedef double Wrapping; static constexpr bool is_float = true; };
template <> struct Type<i32> { typedef u32 Wrapping; static constexpr bool is_float = false; };
template <> struct Type<i64> { typedef u64 Wrapping; static constexpr bool is_float = false; };

template <class T> DEVICE T plus(T a, T b) { return (typename Type<T>::Wrapping)a + b; }
template <class T> DEVICE T minus(T a, T b) { return (typename Type<T>::Wrapping)a - b; }
template <class T> DEVICE T times(T a, T b) { return (typename Type<T>::Wrapping)a * b; }
template <class T> DEVICE T negated(T a) { return -(typename Type<T>::Wrapping)a; }
template <class T> DEVICE bool is_nan(T a) { return a != a; }
template <class T> DEVICE bool is_finite(T a) { return !is_nan(minus(a, a)); }

// NaN if either is. Of equals they keep `a`, so a zero keeps its sign.
template <class T> DEVICE T greater(T a, T b) { return b > a || is_nan(b) ? b : a; }
template <class T> DEVICE T lesser(T a, T b) { return b < a || is_nan(b) ? b : a; }

// The same with +0 above -0, so that the order of the two is no matter. A sum of zeros is -0 only if both are.
template <class T> DEVICE T maximum(T a, T b) { return a == 0 && b == 0 ? a + b : greater(a, b); }
template <class T> DEVICE T minimum(T a, T b) { return a == 0 && b == 0 ? -(-a - b) : lesser(a, b); }

template <class T> DEVICE T over(T a, T b) {
    if constexpr (Type<T>::is_float) return a / b;
    else return b == 0 ? 0 : b == -1 ? negated(a) : a / b;
}

template <class T> DEVICE T highest() {
    if constexpr (Type<T>::is_float) return __uint_as_float(0x7f800000);
    else return (typename Type<T>::Wrapping)-1 >> 1;
}

template <class T> DEVICE T lowest() { return -highest<T>() - (Type<T>::is_float ? 0 : 1); }

#if IS_FLOAT
// The function of C's maths library that suits W.
#define MATH(name, ...) (sizeof(W) == 4 ? (W)name##f(__VA_ARGS__) : (W)name(__VA_ARGS__))

DEVICE W logistic(W x) { return 1 / (1 + MATH(exp, -x)); }
#endif

// Kahan's summation: the rounding error does not grow with the number of terms.
struct Total {
    W sum = 0, excess = 0;

    DEVICE void add(W x) {
        W term = minus(x, excess), next = plus(sum, term);
        W error = minus(minus(next, sum), term);
        // An infinite sum has no rounding error, and must not turn into NaN.
        excess = is_finite(error) ? error : 0;
        sum = next;
    }
};

DEVICE float from_bf16(u16 bits) { return __uint_as_float((u32)bits << 16); }

DEVICE u16 to_bf16(float value) {
    u32 bits = __float_as_uint(value);
    return is_nan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE int size_of(int dtype) {
    switch (dtype) {
    case F64: case I64: return 8;
    case F32: case I32: return 4;
    case F16: case BF16: case I16: return 2;
    default: return 1;
    }
}

template <class T> DEVICE T load(const void *from, int dtype, i64 at) {
    switch (dtype) {
    case F32: return (T)((const float *)from)[at];
    case F64: return (T)((const double *)from)[at];
    case F16: return (T)from_f16(((const u16 *)from)[at]);
    case BF16: return (T)from_bf16(((const u16 *)from)[at]);
    case I8: return (T)((const signed char *)from)[at];
    case I16: return (T)((const short *)from)[at];
    case I32: return (T)((const i32 *)from)[at];
    case I64: return (T)((const i64 *)from)[at];
    default: return (T)((const u8 *)from)[at];
    }
}

// Rust's `as`: a float saturates, with NaN as 0, and an integer wraps.
template <class I, class T> DEVICE I to_integer(T x, i64 least, i64 most) {
    if constexpr (Type<T>::is_float)
        return is_nan(x) ? 0 : x <= (T)least ? (I)least : x >= (T)most ? (I)most : (I)x;
    else return (I)x;
}

template <class T> DEVICE void store(void *to, int dtype, i64 at, T x) {
    switch (dtype) {
    case F32: ((float *)to)[at] = (float)x; break;
    case F64: ((double *)to)[at] = (double)x; break;
    case F16: ((u16 *)to)[at] = to_f16((float)x); break;
    case BF16: ((u16 *)to)[at] = to_bf16((float)x); break;
    case I8: ((signed char *)to)[at] = to_integer<signed char>(x, -128, 127); break;
    case I16: ((short *)to)[at] = to_integer<short>(x, -32768, 32767); break;
    case I32: ((i32 *)to)[at] = to_integer<i32>(x, lowest<i32>(), highest<i32>()); break;
    case I64: ((i64 *)to)[at] = to_integer<i64>(x, lowest<i64>(), highest<i64>()); break;
    case U8: ((u8 *)to)[at] = to_integer<u8>(x, 0, 255); break;
    default: ((u8 *)to)[at] = x != 0;
    }
}
