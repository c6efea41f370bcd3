//! The check of a user's device: every case runs on it and on the portable kernels.

use core::cell::Cell;
use core::mem::MaybeUninit;

use demitasse_core::device::{Direction, Outcome, Task};
use demitasse_core::pattern::Pattern;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{
    Context, DType, Device, DeviceId, Element, Error, ErrorKind, Portable, Result, Scalar, Storage,
    Tensor, error,
};

use super::Noise;
use super::cases::{CASES, Case, Input, MOST_INPUTS, Sort};
use crate::{Arena, Guarded, Meter};

const TABLE_BYTES: usize = 16 << 10;

/// The work memory that [`check_device`] needs for any dtype. Its storage needs as much again.
pub const WORK_BYTES: usize = 192 << 10;

/// How much of a device [`check_device`] reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// The tasks that the device ran. If this is 0, nothing was checked.
    pub done: usize,
    /// The tasks that it declined.
    pub declined: usize,
}

/// Runs the built-in operations on elements of type `T`, on `device` and on the portable kernels,
/// and compares them. With the feature `autograd` it compares gradients too.
///
/// Each operation gets contiguous, transposed, gapped and reversed operands, of odd sizes up to
/// about a thousand elements. Elementwise ones also get NaN and infinity. The check finds:
///
/// - wrong values, and an alignment that is not a power of two;
/// - writes to inputs or to the gaps of an output, and changes made before declining or failing;
/// - on host memory, writes just outside a block, and reads of an output or scratch not yet written;
/// - scratch that is never released.
///
/// The error names the operation. `work` is [`WORK_BYTES`] long.
///
/// ```
/// use demitasse::alloc::{Heap, kit};
/// use demitasse::{Portable, Tables};
///
/// let mut work = Tables::<{ kit::WORK_BYTES }>::new();
/// let coverage = kit::check_device::<f32>(&Portable, &Heap, &mut work)?;
/// assert_eq!(coverage.done, 0); // this device declines everything
/// # Ok::<(), demitasse::Error>(())
/// ```
pub fn check_device<T: Element>(
    device: &dyn Device,
    storage: &dyn Storage,
    work: &mut [MaybeUninit<u8>],
) -> Result<Coverage> {
    if work.len() < WORK_BYTES {
        let error = error!(
            Argument,
            "the work memory has {} bytes, and needs {}",
            work.len(),
            WORK_BYTES
        );
        return Err(error.during(&"check_device"));
    }
    if let Some(bytes) = (0..28)
        .map(|bits| 3 << bits)
        .find(|&bytes| !device.alignment(bytes).is_power_of_two())
    {
        let error = error!(
            Inconsistent,
            "the alignment for {} bytes is not a power of two", bytes
        );
        return Err(error.during(&"check_device"));
    }
    let (tables, bytes) = work.split_at_mut(TABLE_BYTES);
    let (arena, guarded) = (Arena::from_uninit(bytes), Guarded::new(storage));
    let meter = Meter::new(if storage.address_space() == AddressSpace::Host {
        &guarded
    } else {
        storage
    });
    let spy = Spy {
        device,
        done: Cell::new(0),
        declined: Cell::new(0),
    };
    let ctx = Context::new(tables, &Portable, &arena)?;
    let subject = ctx.add_device(&spy, &meter)?;

    for case in CASES {
        // Off the host, what the device declines cannot run at all. Only these two are required.
        let may_be_missing = storage.address_space() != AddressSpace::Host
            && !matches!(case.name, "fill" | "assign");
        for layout in Layout::ALL
            .into_iter()
            .filter(|&layout| layout != Layout::Special || case.sort == Sort::Elementwise)
        {
            let trial = Trial {
                ctx: &ctx,
                subject,
                case,
                layout,
            };
            let outcome = trial
                .compare::<T>()
                .and_then(|()| trial.starve::<T>(&meter));
            let outcome = match outcome {
                Err(error) if error.kind() == ErrorKind::Unsupported && may_be_missing => Ok(()),
                outcome => outcome,
            };
            guarded
                .check()
                .and(outcome)
                .and(meter.check_leaks())
                .map_err(|error| error.during(&case.name))?;
        }
    }
    Ok(Coverage {
        done: spy.done.get(),
        declined: spy.declined.get(),
    })
}

/// Counts a device's answers.
struct Spy<'a> {
    device: &'a dyn Device,
    done: Cell<usize>,
    declined: Cell<usize>,
}

// SAFETY: every call goes to the one device.
unsafe impl Device for Spy<'_> {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        let outcome = self.device.run(task)?;
        let count = if outcome == Outcome::Done {
            &self.done
        } else {
            &self.declined
        };
        count.update(|count| count + 1);
        Ok(outcome)
    }

    fn address_space(&self) -> AddressSpace {
        self.device.address_space()
    }

    fn alignment(&self, bytes: usize) -> usize {
        self.device.alignment(bytes)
    }

    unsafe fn transfer(
        &self,
        direction: Direction,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result {
        // SAFETY: the contracts are the same.
        unsafe { self.device.transfer(direction, from, to, bytes) }
    }

    fn synchronize(&self) -> Result {
        self.device.synchronize()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Contiguous,
    Transposed,
    Gapped,
    Reversed,
    /// Each input has another of the four above.
    Mixed,
    /// Contiguous, with NaN and infinity among the values.
    Special,
}

impl Layout {
    const ALL: [Self; 6] = [
        Self::Contiguous,
        Self::Transposed,
        Self::Gapped,
        Self::Reversed,
        Self::Mixed,
        Self::Special,
    ];

    fn name(self) -> &'static str {
        [
            "contiguous",
            "transposed",
            "gapped",
            "reversed",
            "mixed",
            "NaN and inf",
        ][self as usize]
    }

    /// The pattern of input number `place`.
    fn pattern(self, dims: &[usize], place: usize) -> Result<Pattern> {
        let layout = if self == Self::Mixed {
            Self::ALL[place % 4]
        } else {
            self
        };
        let (mut strides, rank) = ([0; 6], dims.len());
        let (mut stride, mut offset) = if layout == Self::Gapped {
            (2, 3)
        } else {
            (1, 0)
        };
        for turn in 0..rank {
            let axis = if layout == Self::Transposed {
                turn
            } else {
                rank - 1 - turn
            };
            strides[axis] = stride as isize;
            if layout == Self::Reversed {
                strides[axis] = -strides[axis];
                offset += stride * (dims[axis] - 1);
            }
            stride = stride * dims[axis] + usize::from(layout == Self::Gapped);
        }
        Pattern::new(dims, &strides[..rank], offset)
    }
}

/// The inputs of a case on one device.
struct Operands<'c> {
    /// The whole region under each input, gaps included.
    regions: [Tensor<'c>; MOST_INPUTS],
    inputs: [Tensor<'c>; MOST_INPUTS],
}

struct Trial<'c> {
    ctx: &'c Context<'c>,
    subject: DeviceId,
    case: &'static Case,
    layout: Layout,
}

impl<'c> Trial<'c> {
    fn compare<T: Element>(&self) -> Result {
        let (ours, theirs) = (
            self.operands::<T>(DeviceId::FIRST)?,
            self.operands::<T>(self.subject)?,
        );
        #[cfg(feature = "autograd")]
        self.track(&ours).and(self.track(&theirs))?;
        let wanted = match (self.case.run)(&ours.inputs) {
            Err(error) if error.kind() == ErrorKind::DType => return Ok(()),
            wanted => wanted?,
        };
        let got = (self.case.run)(&theirs.inputs)?;
        // A write is judged by its whole region, which can be read without the device's own copy.
        if self.case.sort != Sort::Write {
            self.expect::<T>("output", &got, &wanted)?;
        }

        #[cfg(feature = "autograd")]
        if wanted.requires_grad() {
            // The second pass adds to the gradients of the first.
            for output in [&wanted, &wanted, &got, &got] {
                let seed = self.region::<T>(output.numel(), MOST_INPUTS, None, output.device())?;
                let seed = seed.view(output.dims())?.cast(output.dtype())?;
                demitasse_core::autograd::Backward::of(output)
                    .seed(&seed)
                    .retain_graph(true)
                    .run()?;
            }
            for (got, wanted) in theirs
                .inputs
                .iter()
                .zip(&ours.inputs)
                .filter(|(got, _)| got.requires_grad())
            {
                self.expect::<T>("gradient", &got.grad()?, &wanted.grad()?)?;
            }
        }
        self.expect_regions::<T>(&theirs, &ours)
    }

    /// Tracks the float inputs, where the case has a gradient to compare.
    #[cfg(feature = "autograd")]
    fn track(&self, operands: &Operands<'c>) -> Result {
        if self.case.sort == Sort::Write || self.layout == Layout::Special {
            return Ok(());
        }
        let inputs = operands.inputs.iter().take(self.case.inputs.len());
        inputs
            .filter(|input| input.dtype().is_float())
            .try_for_each(|input| input.require_grad().map(drop))
    }

    /// Fails each allocation of a write in turn, after which nothing may have changed.
    fn starve<T: Element>(&self, meter: &Meter<&dyn Storage>) -> Result {
        if self.case.sort != Sort::Write {
            return Ok(());
        }
        let (ours, theirs) = (
            self.operands::<T>(DeviceId::FIRST)?,
            self.operands::<T>(self.subject)?,
        );
        for nth in 1.. {
            let injected = meter.injected_failures();
            meter.fail_nth(nth);
            let outcome = (self.case.run)(&theirs.inputs);
            meter.stop_failing();
            if outcome.is_ok() || meter.injected_failures() == injected {
                break;
            }
            self.expect_regions::<T>(&theirs, &ours).map_err(|_| {
                error!(
                    Inconsistent,
                    "it failed for lack of scratch after changing values"
                )
            })?;
        }
        Ok(())
    }

    fn operands<T: Element>(&self, device: DeviceId) -> Result<Operands<'c>> {
        let unused = self.ctx.zeros([])?;
        let filler = || core::array::from_fn(|_| unused.clone());
        let mut operands = Operands {
            regions: filler(),
            inputs: filler(),
        };
        for (place, &input) in self.case.inputs.iter().enumerate() {
            let (Input::Values(dims) | Input::Indexes(dims, _)) = input;
            let pattern = self.layout.pattern(dims, place)?;
            let len = pattern.max_index() + if self.layout == Layout::Gapped { 3 } else { 1 };
            operands.regions[place] = match input {
                Input::Values(_) => self.region::<T>(len, place, None, device)?,
                Input::Indexes(_, bound) => self.region::<i32>(len, place, Some(bound), device)?,
            };
            operands.inputs[place] = operands.regions[place].detach_as(&pattern)?;
        }
        Ok(operands)
    }

    /// Values that depend only on `seed`, and that every dtype of their sort holds exactly.
    fn region<T: Element>(
        &self,
        len: usize,
        seed: usize,
        bound: Option<usize>,
        device: DeviceId,
    ) -> Result<Tensor<'c>> {
        let mut noise = Noise(seed as u32 + 1);
        let mut value = || match bound {
            Some(bound) => Scalar::Int(noise.below(bound) as i64),
            None if T::DTYPE == DType::Bool => Scalar::Int(noise.below(2) as i64),
            None if !T::DTYPE.is_float() => Scalar::Int(noise.below(19) as i64 - 9),
            None if self.layout == Layout::Special && noise.below(2) == 0 => {
                Scalar::Float([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0][noise.below(4)])
            }
            None => Scalar::Float(noise.below(129) as f64 / 32.0 - 2.0),
        };
        let region = self.ctx.with_defaults(T::DTYPE, || self.ctx.zeros([len]))?;
        region.with_slice_mut(|values: &mut [T]| values.fill_with(|| T::from_scalar(value())))?;
        region.to_device(device)
    }

    fn expect_regions<T: Element>(&self, got: &Operands<'c>, wanted: &Operands<'c>) -> Result {
        let mut regions = got
            .regions
            .iter()
            .zip(&wanted.regions)
            .take(self.case.inputs.len());
        regions.try_for_each(|(got, wanted)| self.expect::<T>("memory", got, wanted))
    }

    fn expect<T: Element>(&self, what: &str, got: &Tensor<'c>, wanted: &Tensor<'c>) -> Result {
        let (got, wanted) = self
            .ctx
            .no_grad(|| Ok::<_, Error>((got.to_device(DeviceId::FIRST)?, wanted.contiguous()?)))?;
        self.ctx.synchronize()?;
        let difference = match wanted.dtype() {
            dtype if dtype == T::DTYPE => first_difference::<T>(&got, &wanted),
            _ => self.ctx.no_grad(|| {
                first_difference::<f32>(&got.cast(DType::F32)?, &wanted.cast(DType::F32)?)
            }),
        };
        match difference? {
            Some(at) => Err(error!(
                Inconsistent,
                "element {} of the {} is wrong, on {} operands",
                at,
                what,
                self.layout.name()
            )),
            None => Ok(()),
        }
    }
}

fn first_difference<T: Element>(got: &Tensor<'_>, wanted: &Tensor<'_>) -> Result<Option<usize>> {
    let tolerance = match T::DTYPE {
        DType::F64 => 1e-9,
        DType::F16 => 1e-2,
        DType::BF16 => 8e-2,
        _ => 1e-4,
    };
    let differ = |(&got, &wanted): (&T, &T)| match (got.into(), wanted.into()) {
        (Scalar::Float(got), Scalar::Float(wanted)) if wanted.is_nan() => !got.is_nan(),
        (Scalar::Float(got), Scalar::Float(wanted)) if wanted.is_finite() => {
            got.is_nan() || (got - wanted).abs() > tolerance * (1.0 + wanted.abs())
        }
        _ => got != wanted,
    };
    got.with_slice(|got: &[T]| {
        wanted.with_slice(|wanted: &[T]| got.iter().zip(wanted).position(differ))
    })?
}
