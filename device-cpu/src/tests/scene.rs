//! Runs one random computation on the portable kernels and on every variant of this device.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use demitasse_alloc::{Guarded, Heap, Meter};
use demitasse_core::autograd::Backward;
use demitasse_core::device::{Kind, Outcome, Packer, Packing, Task};
use demitasse_core::pattern::{Joint, Pattern};
use demitasse_core::{
    Context, DType, Device, Element, Portable, Result, Scalar, Storage, Tensor, bf16, f16,
};
use fastrand::Rng;

use crate::integer::IntegerKernels;
use crate::microkernel::KernelSet;
use crate::vector::plain;
use crate::{Cpu, Isa};

pub const FLOATS: &[DType] = &[DType::F32, DType::F32, DType::F64, DType::F16, DType::BF16];

/// Lengths on both sides of every vector, tile and piece.
pub const LENGTHS: &[usize] = &[
    1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 47, 49, 63, 64, 65,
];

/// Evaluates `$body` with `$T` as the element type of a dtype.
macro_rules! typed {
    ($dtype:expr, $T:ident => $body:expr) => {
        typed!(@ $dtype, $T => $body; F32 f32, F64 f64, F16 f16, BF16 bf16, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, Bool bool)
    };
    (@ $dtype:expr, $T:ident => $body:expr; $($name:ident $type:ty),*) => {
        match $dtype {
            $(DType::$name => { type $T = $type; $body })*
            other => unreachable!("{other}"),
        }
    };
}

/// `DEMITASSE_EFFORT` multiplies the cases, for a longer search.
pub fn effort() -> usize {
    std::env::var("DEMITASSE_EFFORT").map_or(1, |text| text.parse().unwrap())
}

/// One device on one thread for each set of instructions, and last for plain arrays.
/// `DEMITASSE_ISA` names the only set to test, which the processor must have.
pub fn devices() -> Vec<Cpu> {
    static PLAIN: KernelSet = KernelSet::new::<plain::F32, plain::F64>();
    let alone = Cpu::with_threads(1).unwrap();
    if let Ok(name) = std::env::var("DEMITASSE_ISA") {
        let isa = Isa::available().find(|isa| isa.name() == name);
        return vec![alone.using(isa.expect("the processor lacks it")).unwrap()];
    }
    let plain = Cpu {
        isa: None,
        kernel_set: Some(&PLAIN),
        pair_kernels: None,
        integer_kernels: Some(IntegerKernels::PLAIN),
        ..alone.clone()
    };
    Isa::available()
        .map(|isa| Cpu {
            pair_kernels: isa.pair_kernels(),
            ..alone.clone().using(isa).unwrap()
        })
        .chain([plain])
        .collect()
}

/// The same device on 2, 3 and 7 threads, which divide even the smallest operation.
fn threaded(cpu: &Cpu) -> impl Iterator<Item = Cpu> {
    static POOLS: LazyLock<[Cpu; 3]> =
        LazyLock::new(|| [2, 3, 7].map(|threads| Cpu::with_threads(threads).unwrap()));
    POOLS.iter().map(|other| Cpu {
        pool: other.pool.clone(),
        least_nanos_per_worker: 0,
        ..cpu.clone()
    })
}

/// A source of random operands, which gives every device the same ones.
pub struct Scene<'c> {
    pub ctx: &'c Context<'c>,
    pub rng: Rng,
    pub dtype: DType,
    /// The share of values that are zeros, infinities, NaN or extreme.
    pub special: f64,
    /// Counts the cases of this dtype.
    round: usize,
    /// What is compared afterwards. It includes every operand's gaps.
    checked: Vec<Tensor<'c>>,
}

impl<'c> Scene<'c> {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Each choice in turn, so that enough cases meet all of them in every dtype.
    pub fn each<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.round % choices.len()]
    }

    /// Checks a result and its gradients. Half of the time, those are added to earlier ones.
    pub fn differentiate<const N: usize>(
        &mut self,
        inputs: [Tensor<'c>; N],
        f: impl Fn(&[Tensor<'c>; N]) -> Result<Tensor<'c>>,
    ) -> Result {
        for input in &inputs {
            input.require_grad()?;
        }
        // A 16-bit result that rounds the other way would be carried into the second pass.
        let passes = if self.rng.bool() && self.dtype.size() > 2 {
            2
        } else {
            1
        };
        for _ in 0..passes {
            let result = f(&inputs)?;
            Backward::of(&result)
                .seed(&self.tensor(result.dims())?)
                .run()?;
            self.check(result);
        }
        inputs
            .iter()
            .try_for_each(|input| input.grad().map(|gradient| self.check(gradient)))
    }

    pub fn check(&mut self, tensor: Tensor<'c>) {
        self.checked.push(tensor);
    }

    pub fn value(&mut self) -> f64 {
        match self.rng.f64() {
            _ if !self.dtype.is_float() => self.rng.i8(..).into(),
            chance if chance < self.special => self.pick(&[
                0.0,
                -0.0,
                1.0,
                -1.0,
                0.5,
                2.5,
                30.0,
                -120.0,
                f64::INFINITY,
                f64::NEG_INFINITY,
                f64::NAN,
            ]),
            _ => 4.0 * self.rng.f64() - 2.0,
        }
    }

    /// Random values in a random layout: often contiguous, or else permuted, padded, stepped and
    /// flipped. NaN lies before, between and after them.
    pub fn tensor(&mut self, dims: &[usize]) -> Result<Tensor<'c>> {
        let values: Vec<_> = (0..dims.iter().product())
            .map(|_: usize| self.value())
            .collect();
        self.laid_out(self.dtype, dims, &values)
    }

    pub fn laid_out(&mut self, dtype: DType, dims: &[usize], values: &[f64]) -> Result<Tensor<'c>> {
        let disorder = self.rng.u8(..6);
        let mut order: Vec<_> = (0..dims.len()).rev().collect();
        if disorder >= 2 && self.rng.bool() {
            self.rng.shuffle(&mut order);
        }
        let (mut strides, mut offset, mut span) = (vec![0; dims.len()], self.rng.usize(..3), 1);
        for axis in order {
            let stride = span
                * if disorder == 5 {
                    self.rng.usize(1..3)
                } else {
                    1
                };
            span = stride * dims[axis]
                + if disorder >= 4 {
                    self.rng.usize(..3)
                } else {
                    0
                };
            let flipped = disorder == 5 && self.rng.u8(..3) == 0;
            strides[axis] = if flipped {
                -(stride as isize)
            } else {
                stride as isize
            };
            offset += if flipped {
                stride * (dims[axis] - 1)
            } else {
                0
            };
        }
        let pattern = Pattern::new(dims, &strides, offset)?;
        let mut memory = vec![f64::NAN; pattern.max_index() + 18];
        for ([index], &value) in Joint::in_order([&pattern])?.indexes().zip(values) {
            memory[index] = value;
        }
        let base = from_values(self.ctx, dtype, &memory)?;
        self.check(base.clone());
        base.detach_as(&pattern)
    }

    /// These dims, with some replaced by 1.
    pub fn broadcast(&mut self, dims: &[usize]) -> Vec<usize> {
        dims.iter()
            .map(|&dim| if self.rng.u8(..4) == 0 { 1 } else { dim })
            .collect()
    }

    /// One to four dims, of about `most` elements or fewer. One may be `long`.
    pub fn dims(&mut self, most: usize, long: &[usize]) -> Vec<usize> {
        let mut dims = vec![if self.rng.u8(..4) == 0 {
            self.pick(long)
        } else {
            self.pick(LENGTHS)
        }];
        for _ in 0..self.rng.usize(..4) {
            let room = (most / dims.iter().product::<usize>()).max(2);
            dims.push(self.pick(LENGTHS).min(room));
        }
        self.rng.shuffle(&mut dims);
        dims
    }
}

pub fn from_values<'c>(ctx: &'c Context<'c>, dtype: DType, values: &[f64]) -> Result<Tensor<'c>> {
    typed!(dtype, T => {
        let elements: Vec<_> = values.iter().map(|&value| T::from_scalar(Scalar::Float(value))).collect();
        ctx.from_slice(&elements, [elements.len()])
    })
}

pub fn values(tensor: &Tensor<'_>) -> Vec<f64> {
    typed!(tensor.dtype(), T => {
        let mut elements = vec![T::default(); tensor.numel()];
        tensor.read_into(&mut elements).unwrap();
        elements.into_iter().map(|element| f64::from_scalar(element.into())).collect()
    })
}

pub fn with_context<R>(
    device: &dyn Device,
    storage: &dyn Storage,
    f: impl for<'c> FnOnce(&'c Context<'c>) -> R,
) -> R {
    let mut tables = Box::<[u8]>::new_uninit_slice(1 << 16);
    let tables: &mut [MaybeUninit<u8>] = &mut tables;
    f(&Context::new(tables, device, storage).unwrap())
}

/// Counts the tasks of some kinds that a device ran.
struct Watched<'a> {
    device: &'a dyn Device,
    kinds: fn(Kind) -> bool,
    done: Cell<usize>,
}

// SAFETY: it passes everything on.
unsafe impl Device for Watched<'_> {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        let outcome = self.device.run(task)?;
        self.done.set(
            self.done.get() + usize::from(outcome == Outcome::Done && (self.kinds)(task.kind())),
        );
        Ok(outcome)
    }

    fn fuses(&self, name: &str) -> bool {
        self.device.fuses(name)
    }
}

/// Packs all that it can before each task, as a captured program does once for its frozen weights.
pub struct Packed<'a>(pub &'a Cpu);

// SAFETY: it passes everything on, with a pack that is the task's own.
unsafe impl Device for Packed<'_> {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        let Some(packing) = self.0.plan(task, u8::MAX) else {
            return Device::run(self.0, task);
        };
        let pack = task.scratch(packing.bytes, Packing::ALIGN)?;
        // SAFETY: the plan is this task's. Bytes that it leaves unwritten read as NaN.
        unsafe {
            pack.address().write_bytes(u8::MAX, packing.bytes);
            self.0.pack(task, packing, pack.address());
            Packer::run(self.0, task, Some(pack.address()), None)
        }
    }

    fn fuses(&self, name: &str) -> bool {
        self.0.fuses(name)
    }
}

/// A family of random computations.
pub struct Comparison {
    pub cases: u64,
    pub dtypes: &'static [DType],
    /// The kinds under test, which must not be left to the portable kernels in most cases.
    pub kinds: fn(Kind) -> bool,
    /// The error allowed, in roundings of the type that is computed in. At 0 the bits must match.
    pub roundings: f64,
    /// Whether an error counts against the tensor's largest value, as that of a sum must.
    pub sums: bool,
}

struct Checked {
    dtype: DType,
    dims: Vec<usize>,
    values: Vec<f64>,
}

pub fn identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

impl Comparison {
    pub fn run(&self, compute: impl Fn(&mut Scene<'_>) -> Result) {
        self.run_on(&devices(), compute);
    }

    pub fn run_on(&self, devices: &[Cpu], compute: impl Fn(&mut Scene<'_>) -> Result) {
        let cases = self.cases * effort() as u64;
        let (mut accelerated, mut runs) = (0, 0);
        for seed in 0..cases {
            let play = |device: &dyn Device| {
                let (storage, device) = (
                    Meter::new(Guarded::new(Heap)),
                    Watched {
                        device,
                        kinds: self.kinds,
                        done: Cell::new(0),
                    },
                );
                let results = with_context(&device, &storage, |ctx| {
                    let dtype = self.dtypes[seed as usize % self.dtypes.len()];
                    let mut scene = Scene {
                        ctx,
                        rng: Rng::with_seed(seed),
                        dtype,
                        special: 0.0,
                        round: seed as usize / self.dtypes.len(),
                        checked: Vec::new(),
                    };
                    compute(&mut scene).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                    let read = |tensor: &Tensor<'_>| Checked {
                        dtype: tensor.dtype(),
                        dims: tensor.dims().to_vec(),
                        values: values(tensor),
                    };
                    scene.checked.iter().map(read).collect::<Vec<_>>()
                });
                storage
                    .check_leaks()
                    .and(storage.inner().check())
                    .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                (results, device.done.get())
            };
            let (expected, _) = play(&Portable);
            for cpu in devices.iter().cloned() {
                let (alone, done) = play(&cpu);
                (accelerated, runs) = (accelerated + usize::from(done > 0), runs + 1);
                self.assert_close(
                    &alone,
                    &expected,
                    self.roundings,
                    &format!("seed {seed} on {cpu:?}"),
                );
                if cpu.isa.is_some() {
                    let packed = play(&Packed(&cpu)).0;
                    let case = format!("seed {seed} on {cpu:?} with packs");
                    self.assert_close(&packed, &expected, self.roundings, &case);
                    let shared = threaded(&cpu).nth(seed as usize % 3).unwrap();
                    self.assert_close(&play(&Packed(&shared)).0, &packed, 0.0, &case);
                }
                // Plain arrays are slow, so they take one thread count a case.
                for (_, cpu) in threaded(&cpu)
                    .enumerate()
                    .filter(|&(i, _)| cpu.isa.is_some() || i as u64 == seed % 3)
                {
                    self.assert_close(
                        &play(&cpu).0,
                        &alone,
                        0.0,
                        &format!("seed {seed} on {cpu:?} against one thread"),
                    );
                }
            }
        }
        assert!(
            2 * accelerated > runs,
            "only {accelerated} of {runs} runs used the device"
        );
    }

    fn assert_close(&self, actual: &[Checked], expected: &[Checked], roundings: f64, case: &str) {
        assert_eq!(actual.len(), expected.len(), "{case}");
        for (
            place,
            (
                actual,
                Checked {
                    dtype,
                    dims,
                    values,
                },
            ),
        ) in actual.iter().zip(expected).enumerate()
        {
            assert_eq!(&actual.dims, dims, "{case}");
            // A 16-bit float may also round the other way, once.
            let (computed, stored, least) = match dtype {
                _ if roundings == 0.0 => (0.0, 0.0, 0.0),
                DType::F64 => (f64::EPSILON, 0.0, f64::MIN_POSITIVE),
                DType::F32 => (f32::EPSILON.into(), 0.0, f32::MIN_POSITIVE.into()),
                DType::F16 => (
                    f32::EPSILON.into(),
                    f16::EPSILON.into(),
                    f16::MIN_POSITIVE.into(),
                ),
                DType::BF16 => (
                    f32::EPSILON.into(),
                    bf16::EPSILON.into(),
                    bf16::MIN_POSITIVE.into(),
                ),
                _ => (0.0, 0.0, 0.0),
            };
            let largest = values
                .iter()
                .filter(|x| x.is_finite())
                .fold(1.0f64, |most, x| most.max(x.abs()));
            for (i, (&actual, &expected)) in actual.values.iter().zip(values).enumerate() {
                let size = expected.abs().max(least);
                let allowed =
                    roundings * computed * if self.sums { largest } else { size } + stored * size;
                let close = expected.is_finite() && (actual - expected).abs() < allowed;
                assert!(
                    close || identical(actual, expected),
                    "{case}: element {i} of {dtype} tensor {place} {dims:?} is {actual:e}, not {expected:e}"
                );
            }
        }
    }
}
