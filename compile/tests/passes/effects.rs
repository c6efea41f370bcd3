//! What each pass makes of a step that it is for.

use demitasse::compile::{Pass, Passes, Program};
use demitasse::nn::optim::{Sgd, check_grad_finite};
use demitasse::prelude::*;
use demitasse::quantized::{Layer, Quantization};
use demitasse::{ConvOptions, Cpu, ErrorKind, Inputs, Operation, Output};

use crate::trial::least_budget;

type Tensors = Vec<Tensor<'static>>;

pub fn random(dims: &[&[usize]]) -> Tensors {
    let (ctx, mut rng) = (demitasse::context(), Rng::new(3));
    let draw = |dims: &&[usize]| ctx.uniform(dims, -0.5, 0.5, &mut rng).unwrap();
    dims.iter().map(draw).collect()
}

fn trained(dims: &[&[usize]]) -> Tensors {
    let weights = random(dims).into_iter();
    weights.map(|it| it.require_grad().unwrap()).collect()
}

/// The names of a program's tasks, in order.
pub fn tasks(program: &Program) -> Vec<String> {
    let listing = program.to_string();
    let lines = listing.lines().skip_while(|&line| line != "tasks").skip(1);
    let name = |line: &str| match line.split_once(" = ") {
        Some((_, call)) => call.split('(').next().unwrap().to_owned(),
        None => "check".into(),
    };
    lines.map(name).collect()
}

fn count(program: &Program, name: &str) -> usize {
    tasks(program).iter().filter(|it| *it == name).count()
}

/// Optimises a function of one tensor, and checks a replay against a call.
pub fn inference(
    weights: &[Tensor<'static>],
    x: &Tensor<'static>,
    passes: Passes,
    f: impl Fn(&Tensor<'static>) -> Result<Tensor<'static>>,
) -> Result<Program<'static>> {
    let mut program = Program::record(x.context(), weights, &mut (), &[x], |_, x| Ok([f(&x[0])?]))?;
    program.optimize(passes)?;
    let ours = &program.replay(weights, &mut (), &[x])?[0];
    let error: f32 = ours.sub(f(x)?)?.abs()?.max_all()?.item()?;
    assert!(error <= 1e-5, "{program}");
    Ok(program)
}

/// A step of plain SGD on the mean square of a function of one tensor.
fn training(
    weights: &[Tensor<'static>],
    x: &Tensor<'static>,
    f: impl Fn(&Tensor<'static>) -> Result<Tensor<'static>>,
) -> Result<Program<'static>> {
    Program::record(x.context(), weights, &mut Sgd::new(0.1), &[x], |sgd, x| {
        let loss = f(&x[0])?.square()?.mean_all()?;
        loss.backward()?;
        sgd.step(weights)?;
        weights.zero_grad();
        Ok([loss])
    })
}

fn perceptron<'c>(weights: &[Tensor<'c>], x: &Tensor<'c>) -> Result<Tensor<'c>> {
    (weights.iter()).try_fold(x.clone(), |x, weight| x.linear(weight, None)?.relu())
}

fn optimized(mut program: Program<'static>, passes: Passes) -> Result<Program<'static>> {
    program.optimize(passes).map(|()| program)
}

#[test]
fn each_pass_can_be_turned_off() -> Result {
    let rows = 25 * std::thread::available_parallelism().map_or(1, usize::from);
    let (learned, w) = (
        trained(&[&[16], &[16, 16], &[16, 16]]),
        random(&[&[16, 16], &[16]]),
    );
    let (ctx, levels) = (w[0].context(), Quantization::new(0.1, 0));
    let layer = Layer::dense(&w[0].quantize_symmetric(0)?, None, levels, levels)?;
    let (x, large) = (ctx.ones([8, 16, 16])?, ctx.ones([rows, 4096])?);
    let (model, mut sgd) = ((&learned[..], &w[..]), Sgd::new(0.1));
    // Every pass finds work in this step.
    let mut listing = |passes: Option<Passes>| {
        let mut program = Program::record(ctx, &model, &mut sgd, &[&x, &large], |sgd, it| {
            it[0].sin()?;
            let frozen = it[0].linear(&w[0], None)?.mul(w[1].exp()?)?;
            let frames = frozen.mul(frozen.sigmoid()?)?.copy()?;
            let y = (1..8).try_fold(frames.select(0, 0)?, |hidden, time| {
                let x = frames.select(0, time)?.linear(&learned[1], None)?;
                x.add(hidden.linear(&learned[2], Some(&learned[0]))?)?
                    .tanh()
            })?;
            let y = layer.forward(&y.quantize(levels)?)?.dequantize()?;
            perceptron(&vec![w[0].clone(); 4], &y)?
                .sum_all()?
                .backward()?;
            sgd.step(&learned[..])?;
            learned.zero_grad();
            Ok([it[1].neg()?.add(1.0)?.relu()?])
        })?;
        passes.map_or(Ok(()), |it| program.optimize(it))?;
        Result::<_>::Ok(program.to_string())
    };
    assert_eq!(listing(Some(Passes::none()))?, listing(None)?);
    let all = Pass::ALL.iter().copied().fold(Passes::none(), Passes::with);
    let (optimized, mut unheeded) = (listing(Some(all))?, Vec::new());
    for &pass in Pass::ALL {
        unheeded.extend((listing(Some(all.without(pass)))? == optimized).then_some(pass));
    }
    assert_eq!(unheeded, [], "{optimized}");
    Ok(())
}

#[test]
fn interleaved_columns_do_not_depend_on_each_other() -> Result {
    let passes = Passes::none().with(Pass::DeadWork);
    let program = inference(&[], &random(&[&[4, 2]])[0], passes, |x| {
        let pairs = x.neg()?;
        pairs.select(1, 0)?.assign(&x.select(1, 0)?.exp()?)?;
        pairs.select(1, 1)?.sin()
    })?;
    assert_eq!(count(&program, "exp"), 0, "{program}");
    Ok(())
}

#[test]
fn a_frozen_block_is_a_convolution_and_its_stages_in_the_output() -> Result {
    let (w, x) = (
        random(&[&[4, 4, 3, 3], &[4], &[4], &[4]]),
        random(&[&[2, 4, 6, 6]]),
    );
    let program = inference(&w, &x[0], Passes::new(), |x| {
        x.exp()?;
        let y = x
            .copy()?
            .conv2d(&w[0], None, ConvOptions::new().padding(1))?;
        let y = y.batch_norm_eval(&w[1], &w[2].exp()?, Some(&w[3]), None, 1e-5)?;
        y.add(x)?.relu()
    })?;
    assert_eq!(tasks(&program)[1..], ["add", "relu"], "{program}");
    assert!(!program.to_string().contains("work at"), "{program}");
    Ok(())
}

#[test]
fn the_values_between_frozen_convolutions_have_their_channels_last() -> Result {
    let (w, x) = (
        random(&[&[16, 3, 3, 3], &[16, 16, 1, 1]]),
        random(&[&[1, 3, 6, 22]]),
    );
    let f = |x: &Tensor<'static>| {
        let y = x
            .conv2d(&w[0], None, ConvOptions::new())?
            .relu()?
            .max_pool2d(2, 2)?;
        y.conv2d(&w[1], None, ConvOptions::new())?
            .add(&y)?
            .mean([2, 3], false)
    };
    let strides = |passes| {
        let listing = inference(&w, &x[0], passes, f)?.to_string();
        Result::<_>::Ok(
            ["by [0, 1, 320, 16]", "by [0, 1, 160, 16]"].map(|it| listing.matches(it).count()),
        )
    };
    if Cpu::new().isa().is_some() {
        assert_eq!(strides(Passes::new())?, [4, 7]);
    }
    assert_eq!(strides(Passes::new().without(Pass::Packing))?, [0, 0]);
    Ok(())
}

#[test]
fn a_bias_becomes_the_addend_of_a_product() -> Result {
    let (w, x) = (random(&[&[6, 5], &[6]]), random(&[&[3, 5]]));
    let passes = Passes::new().without(Pass::Norms);
    let program = inference(&w, &x[0], passes, |x| x.matmul(&w[0].t()?)?.add(&w[1]))?;
    assert_eq!(tasks(&program), ["matmul"]);
    Ok(())
}

#[test]
fn narrow_weights_are_not_kept_wide_in_firmware() -> Result {
    let (w, x) = (
        [random(&[&[64, 64]])[0].mul(100)?.cast(DType::I8)?],
        random(&[&[64, 64]]),
    );
    let casts = |passes| {
        let program = inference(&w, &x[0], passes, |x| x.mul(w[0].cast(DType::F32)?))?;
        Result::<_>::Ok(count(&program, "cast"))
    };
    assert_eq!(
        [casts(Passes::new())?, casts(Passes::for_firmware())?],
        [0, 1]
    );
    Ok(())
}

#[test]
fn a_tensor_outside_the_model_is_frozen_only_for_firmware() -> Result {
    let both = random(&[&[3], &[3]]);
    let f = |x: &Tensor<'static>| x.mul(both[1].exp()?);
    let exps = |passes| inference(&[], &both[0], passes, f).map(|it| count(&it, "exp"));
    assert_eq!(
        [exps(Passes::new())?, exps(Passes::for_firmware())?],
        [1, 0]
    );
    Ok(())
}

#[test]
fn a_large_chain_runs_in_strips() -> Result {
    let rows = 25 * std::thread::available_parallelism().map_or(1, usize::from);
    let (w, x) = (
        random(&[&[4096], &[rows, 1]]),
        [demitasse::context().ones([rows, 4096])?],
    );
    let program = inference(&w, &x[0], Passes::new(), |x| {
        x.mul(&w[0])?.sub(&w[1])?.relu()
    })?;
    assert_eq!(tasks(&program), ["mul", "sub", "relu"].repeat(4));
    Ok(())
}

#[test]
fn a_recurrence_keeps_two_products_a_frame() -> Result {
    let (w, x) = (trained(&[&[8, 6], &[8], &[8, 8]]), random(&[&[20, 2, 6]]));
    let step = training(&w, &x[0], |x| {
        (0..20).try_fold(x.context().zeros([2, 8])?, |h, time| {
            (x.select(0, time)?
                .linear(&w[0], Some(&w[1]))?
                .add(h.linear(&w[2], None)?)?)
            .tanh()
        })
    })?;
    assert_eq!(count(&step, "matmul"), 99);
    let step = optimized(step, Passes::new())?;
    assert!(
        count(&step, "matmul") <= 45 && tasks(&step).len() <= 100,
        "{step}"
    );
    Ok(())
}

#[test]
fn early_updates_need_no_gradients_of_weights() -> Result {
    let (w, x) = (trained(&[&[32, 32][..]; 6]), random(&[&[2, 32]]));
    let step = |passes| optimized(training(&w, &x[0], |x| perceptron(&w, x))?, passes);
    let early = step(Passes::for_firmware().with(Pass::EarlyUpdates))?;
    assert!(early.work_bytes() < 32 * 32 * 4, "{early}");
    // A step that fails is then no longer undone, so only the user may choose it.
    for usual in [Passes::new(), Passes::for_firmware()] {
        assert_eq!(usual, usual.without(Pass::EarlyUpdates));
    }
    Ok(())
}

#[test]
fn no_pass_moves_an_update_before_a_check() -> Result {
    let (w, x) = (trained(&[&[4, 4], &[4]]), random(&[&[2, 4]]));
    let (ctx, mut sgd) = (x[0].context(), Sgd::new(0.1));
    let memory = ctx.ones([2, 4])?;
    let model = (&w[..], &memory);
    let step = Program::record(ctx, &model, &mut sgd, &[&x[0]], |sgd, x| {
        let next = x[0].neg()?;
        x[0].matmul(&w[0])?
            .sum_all()?
            .add(w[1].sum_all()?)?
            .backward()?;
        check_grad_finite(&w[..])?;
        sgd.step(&w[..])?;
        w.zero_grad();
        memory.assign(&next).map(|()| [])
    })?;
    let mut step = optimized(step, Passes::new().with(Pass::EarlyUpdates))?;
    let values = || [&w[0], &w[1], &memory].map(|it| it.to_vec::<f32>().unwrap());
    let before = values();
    assert!(step.replay(&model, &mut sgd, &[&x[0].div(0)?]).is_err());
    assert_eq!(values(), before);
    Ok(())
}

#[test]
fn an_unread_result_still_has_its_indexes_checked() -> Result {
    let (w, ctx) = (random(&[&[3]]), demitasse::context());
    let index = ctx.from_slice(&[1], [1])?;
    let mut program = Program::capture(ctx, &w[..], &mut (), &[&index], |_, index| {
        w[0].index_select(0, &index[0]).map(|_| [])
    })?;
    let error = program
        .replay(&w[..], &mut (), &[&index.add(2)?])
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Index);
    Ok(())
}

#[test]
fn a_users_kernel_runs_in_every_replay() -> Result {
    use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
    static CALLS: AtomicI32 = AtomicI32::new(0);
    static COUNT: Operation = Operation::new("count", |_: &Inputs, output: Output| {
        output
            .into_slice::<f32>()?
            .fill(CALLS.fetch_add(1, Relaxed) as f32);
        Ok(())
    });
    let w = random(&[&[1]]);
    let mut program = Program::capture(w[0].context(), &w[..], &mut (), &[], |_, _| {
        Ok([COUNT.call(&[&w[0]]).output([1])?.neg()?])
    })?;
    let mut replay = || program.replay(&w[..], &mut (), &[])?[0].item::<f32>();
    assert_eq!(replay()? - 1.0, replay()?);
    Ok(())
}

#[test]
fn frozen_layers_keep_a_bit_for_each_activation() -> Result {
    let (w, x) = (random(&[&[16, 16][..]; 12]), random(&[&[64, 16]]));
    let all = [trained(&[&[16]]), w.clone()].concat();
    let step = || training(&all, &x[0], |x| perceptron(&w, &x.add(&all[0])?));
    let with = optimized(step()?, Passes::for_firmware())?;
    let without = optimized(step()?, Passes::for_firmware().without(Pass::Bits))?;
    assert!(count(&with, "mark_positive") >= 10, "{with}");
    assert!(3 * with.work_bytes() < without.work_bytes(), "{with}");
    Ok(())
}

#[test]
fn a_budget_is_met_by_recomputing_or_refused_with_the_least_that_would_do() -> Result {
    let (w, x) = (trained(&[&[4, 4][..]; 64]), random(&[&[256, 4]]));
    let step = || training(&w, &x[0], |x| perceptron(&w, x));
    let plain = optimized(step()?, Passes::new())?;
    let least = least_budget(&mut step()?, Passes::new());
    assert!(
        3 * least < plain.work_bytes(),
        "{least} of {}",
        plain.work_bytes()
    );

    let mut refused = step()?;
    let listing = refused.to_string();
    assert!(refused.optimize(Passes::new().budget(least - 1)).is_err());
    assert_eq!(refused.to_string(), listing);

    let repeats = [plain.work_bytes(), 2 * plain.work_bytes() / 3, least].map(|budget| {
        let fitted = optimized(step().unwrap(), Passes::new().budget(budget)).unwrap();
        assert!(fitted.work_bytes() <= budget);
        count(&fitted, "relu") - 64
    });
    assert!(matches!(repeats, [0, 1..40, 40..64]), "{repeats:?}");
    Ok(())
}

/// It may draw other numbers the second time.
#[test]
fn a_users_kernel_is_not_run_again_to_meet_a_budget() -> Result {
    static MASK: Operation = Operation::new("mask", |_: &Inputs, output: Output| {
        output.into_slice::<f32>().map(|it| it.fill(1.0))
    });
    let (w, x) = (trained(&[&[4, 4][..]; 16]), random(&[&[256, 4]]));
    let mut step = training(&w, &x[0], |x| {
        w.iter().try_fold(x.clone(), |y, weight| {
            let mask = MASK.call(&[x]).output(x.dims())?;
            y.linear(weight, None)?.relu()?.mul(mask)
        })
    })?;
    let least = least_budget(&mut step, Passes::new());
    step.optimize(Passes::new().budget(least))?;
    assert!(count(&step, "relu") > 16, "{step}");
    assert_eq!(count(&step, "mask"), 16);
    Ok(())
}

#[test]
fn a_loop_keeps_one_copy_of_what_it_derives_from_a_weight() -> Result {
    let (w, x) = (random(&[&[5, 5], &[5, 5], &[5]]), random(&[&[3, 5]]));
    let derived = |frames: usize| {
        let program = inference(&w, &x[0], Passes::new(), |x| {
            (0..frames).try_fold(x.clone(), |x, frame| {
                let masked = w[0].mul(&w[1])?.mul(1 + frame as i32 % 2)?;
                x.linear(&masked, None)?.mul(w[2].exp()?)?.tanh()
            })
        })?;
        let listing = program.to_string();
        let buffers = listing.lines().filter(|line| line.contains("derived by"));
        Result::<_>::Ok(buffers.count())
    };
    assert_eq!([derived(1)?, derived(2)?, derived(20)?], [1, 2, 2]);
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn a_weight_that_is_written_through_its_address_is_folded_again() -> Result {
    let ctx = demitasse::context();
    let (w, x) = ([ctx.full([], 2.0)?], ctx.ones([])?);
    let mut program = inference(&w, &x, Passes::new(), |x| x.mul(w[0].square()?))?;
    let address = w[0].data_ptr()?.cast::<f32>();
    for value in [3.0, 4.0] {
        // SAFETY: the tensor lives, and has one f32 there.
        unsafe { address.write(value) };
        let found: f32 = program.replay(&w, &mut (), &[&x])?[0].item()?;
        assert_eq!(found, value * value);
    }
    Ok(())
}

#[test]
fn an_integer_product_takes_its_scales_and_its_bias() -> Result {
    use demitasse::quantized::onnx::{Product, is_fused};

    let it = random(&[&[9, 20], &[20, 6], &[6], &[9, 1]]);
    let weight = it[1].mul(250)?.cast(DType::I8)?;
    let sums = |x: &Tensor<'static>| {
        let sums = Product::default().matmul(&x.mul(250)?.cast(DType::I8)?, &weight)?;
        sums.cast(DType::F32)
    };
    let by_column = inference(&[], &it[0], Passes::new(), |x| {
        it[2].add(sums(x)?.mul(&it[2])?)
    })?;
    let by_row = inference(&[], &it[0], Passes::new(), |x| sums(x)?.mul(&it[3]))?;
    if is_fused(&weight) {
        assert_eq!(
            tasks(&by_column).last().unwrap(),
            "integer_product",
            "{by_column}"
        );
        assert_eq!(tasks(&by_row).last().unwrap(), "mul", "{by_row}");
    }
    Ok(())
}
