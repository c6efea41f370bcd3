//! Elementary functions over every exponent, 16-bit conversions over every value, and long sums.

use demitasse_alloc::Heap;
use demitasse_core::{DType, Result, Tensor, bf16, f16};
use fastrand::Rng;

use super::scene::{devices, effort, from_values, values, with_context};

type Function = (
    &'static str,
    for<'c> fn(&Tensor<'c>) -> Result<Tensor<'c>>,
    fn(f64) -> f64,
);

const FUNCTIONS: &[Function] = &[
    ("exp", |x| x.exp(), libm::exp),
    ("log", |x| x.log(), libm::log),
    ("log1p", |x| x.log1p(), libm::log1p),
    ("sin", |x| x.sin(), libm::sin),
    ("cos", |x| x.cos(), libm::cos),
    ("tanh", |x| x.tanh(), libm::tanh),
    (
        "sigmoid",
        |x| x.sigmoid(),
        |x| libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs())),
    ),
    ("erf", |x| x.erf(), libm::erf),
    (
        "atan2",
        |y| y.atan2(&y.full_like(1.5)?),
        |y| libm::atan2(y, 1.5),
    ),
];

/// Both ends and some random points of every binade, subnormals included, and many more where the
/// functions bend, underflow and overflow.
fn sweep(dtype: DType) -> Vec<f64> {
    let (rng, single) = (&mut Rng::with_seed(1), dtype == DType::F32);
    let mut points = vec![0.0, f64::INFINITY, f64::NAN];
    for exponent in if single { -149..128 } else { -1074..1024 } {
        let last = 2.0
            - if single {
                f32::EPSILON.into()
            } else {
                f64::EPSILON
            };
        let random = (0..effort() * if single { 16 } else { 1 }).map(|_| 1.0 + rng.f64());
        points.extend(
            [1.0, last]
                .into_iter()
                .chain(random)
                .map(|mantissa| libm::scalbn(mantissa, exponent)),
        );
    }
    for reach in [1.5, 6.0, 20.0, if single { 105.0 } else { 750.0 }] {
        points.extend((0..effort() * 1000).map(|_| reach * rng.f64()));
    }
    // Reducing an angle cancels most near the multiples of a right one.
    let turns = (1..500)
        .chain((0..effort() * 500).map(|_| rng.u32(..if single { 70_000 } else { 700_000_000 })));
    points.extend(turns.map(|turns| f64::from(turns) * std::f64::consts::FRAC_PI_2));
    points
        .into_iter()
        .map(|x| if single { f64::from(x as f32) } else { x })
        .flat_map(|x| [x, -x])
        .collect()
}

/// The distance from `exact`, in units of its last place. Special values must match.
fn ulps(dtype: DType, actual: f64, exact: f64) -> f64 {
    let (rounded, digits, least) = if dtype == DType::F32 {
        (f64::from(exact as f32), 23, -126)
    } else {
        (exact, 52, -1022)
    };
    match exact {
        _ if actual.to_bits() == rounded.to_bits() || (actual.is_nan() && exact.is_nan()) => 0.0,
        _ if exact == 0.0 || !rounded.is_finite() || actual.is_nan() => f64::INFINITY,
        _ => (actual - exact).abs() / libm::scalbn(1.0, libm::ilogb(exact).max(least) - digits),
    }
}

#[test]
fn elementary_functions_are_within_4_ulp() {
    for dtype in [DType::F32, DType::F64] {
        let points = sweep(dtype);
        for (cpu, (name, function, exact)) in devices()
            .iter()
            .flat_map(|cpu| FUNCTIONS.iter().map(move |each| (cpu, each)))
        {
            let results = with_context(cpu, &Heap, |ctx| {
                values(&function(&from_values(ctx, dtype, &points).unwrap()).unwrap())
            });
            let errors = points
                .iter()
                .zip(results)
                .map(|(&x, y)| (ulps(dtype, y, exact(x)), x, y));
            let (worst, x, y) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            println!("{name} in {dtype} on {:?}: {worst:.2} ulp", cpu.isa);
            assert!(
                worst <= 4.0,
                "{name}({x:e}) in {dtype} on {cpu:?} is {y:e}: {worst} ulp from {:e}",
                exact(x)
            );
        }
    }
}

/// Checks the powers of some pairs to within `most` ulp.
fn assert_powers(dtype: DType, pairs: &[(f64, f64)], most: f64) {
    let stored = |x: f64| {
        if dtype == DType::F32 {
            f64::from(x as f32)
        } else {
            x
        }
    };
    let (bases, exponents): (Vec<_>, Vec<_>) =
        pairs.iter().map(|&(a, b)| (stored(a), stored(b))).unzip();
    for cpu in devices() {
        let results = with_context(&cpu, &Heap, |ctx| -> Result<_> {
            let exponents = from_values(ctx, dtype, &exponents)?;
            Ok(values(&from_values(ctx, dtype, &bases)?.pow(&exponents)?))
        });
        for ((&a, &b), y) in bases.iter().zip(&exponents).zip(results.unwrap()) {
            let error = ulps(dtype, y, a.powf(b));
            assert!(
                error <= most,
                "{a:e} to the {b:e} in {dtype} on {cpu:?} is {y:e}: {error} ulp"
            );
        }
    }
}

#[test]
fn powers_are_within_2_ulp_from_underflow_to_overflow() {
    let rng = &mut Rng::with_seed(2);
    for (dtype, reach) in [(DType::F32, 110.0), (DType::F64, 760.0)] {
        // Near 1, the exponent magnifies the logarithm's error most.
        let bases: Vec<_> = (0..effort() * 4000)
            .map(|_| 0.5 + 1.5 * rng.f64())
            .collect();
        let mut pairs: Vec<_> = (sweep(dtype).into_iter().chain(bases))
            .map(|a| (a, reach * (2.0 * rng.f64() - 1.0) / a.abs().ln()))
            .map(|(a, b)| (a, if a < 0.0 { b.round() } else { b }))
            .collect();
        let specials = [
            0.0,
            1e-40,
            0.5,
            1.0,
            2.0,
            2.5,
            5.0,
            16777215.0,
            1e20,
            3e38,
            f64::INFINITY,
            f64::NAN,
        ];
        let specials = || specials.into_iter().flat_map(|x| [x, -x]);
        pairs.extend(specials().flat_map(|a| specials().map(move |b| (a, b))));
        assert_powers(dtype, &pairs, 2.0);
    }
}

#[test]
fn a_power_that_a_float_can_hold_is_exact() {
    for (dtype, most) in [(DType::F32, 1u64 << 24), (DType::F64, 1 << 53)] {
        let mut pairs = Vec::new();
        for base in 2..600u64 {
            for exponent in (0..).take_while(|&exponent| base.pow(exponent) <= most) {
                let (base, exponent) = (base as f64, f64::from(exponent));
                pairs.extend([
                    (-base, exponent),
                    (base / 8.0, exponent),
                    (base * base, exponent / 2.0),
                ]);
            }
        }
        assert_powers(dtype, &pairs, 0.0);
    }
}

#[test]
fn every_16_bit_float_converts_and_every_tie_rounds_to_even() {
    let widen: [fn(u16) -> f32; 2] = [
        |bits| f16::from_bits(bits).into(),
        |bits| bf16::from_bits(bits).into(),
    ];
    let round: [fn(f32) -> f64; 2] = [|x| f16::from_f32(x).into(), |x| bf16::from_f32(x).into()];
    for (dtype, (widen, round)) in [DType::F16, DType::BF16]
        .into_iter()
        .zip(widen.into_iter().zip(round))
    {
        let around = |bits: u16| {
            let tie = widen(bits).midpoint(widen(bits.wrapping_add(1)));
            [widen(bits), tie.next_down(), tie, tie.next_up()]
        };
        let points: Vec<f32> = (0..=u16::MAX)
            .flat_map(around)
            .chain([
                65520.0,
                f32::MAX,
                f32::from_bits(0x7F80_0001),
                f32::from_bits(u32::MAX),
            ])
            .collect();
        for cpu in devices() {
            let results = with_context(&cpu, &Heap, |ctx| {
                values(
                    &ctx.from_slice(&points, [points.len()])
                        .and_then(|x| x.cast(dtype)?.cast(DType::F32))
                        .unwrap(),
                )
            });
            for (&x, y) in points.iter().zip(results) {
                assert!(
                    y.to_bits() == round(x).to_bits() || (x.is_nan() && y.is_nan()),
                    "{x:e} through {dtype} on {cpu:?} is {y:e}"
                );
            }
        }
    }
}

#[test]
fn long_sums_do_not_drift_on_any_axis() {
    // Added one after another, this many tenths are off by a part in a thousand.
    const TERMS: usize = 1 << 18;
    let tenths = vec![0.1; 2 * TERMS];
    for cpu in devices() {
        let sums = with_context(&cpu, &Heap, |ctx| -> Result<_> {
            let x = from_values(ctx, DType::F32, &tenths)?;
            let (wide, tall) = (x.view([2, TERMS])?, x.view([TERMS, 2])?);
            let products = wide.matmul(&tall)?.mul(10.0)?;
            let (last, loss) = (
                wide.cumsum(1)?.select(1, TERMS - 1)?,
                x.mse_loss(&x.zeros_like()?)?.mul(10 * TERMS as i32)?,
            );
            Ok([
                wide.sum([1], false)?,
                tall.sum([0], false)?,
                products,
                last,
                loss,
            ]
            .iter()
            .flat_map(values)
            .collect::<Vec<_>>())
        });
        for sum in sums.unwrap() {
            assert!(
                (sum / (0.1 * TERMS as f64) - 1.0).abs() < 1e-5,
                "{sum} on {cpu:?}"
            );
        }
    }
}
