//! Chooses the loops, as `cfg`s: stable Rust's `cfg(target_feature)` shows none of Arm's extensions.

use std::env;

/// Processors with the DSP extension, and whether each has Helium too.
const PROCESSORS: [(&str, bool); 7] = [
    ("cortex-m4", false),
    ("cortex-m7", false),
    ("cortex-m33", false),
    ("cortex-m35p", false),
    ("cortex-m52", true),
    ("cortex-m55", true),
    ("cortex-m85", true),
];

fn main() {
    println!("cargo::rustc-check-cfg=cfg(arm_dsp, arm_fpu, helium)");
    let root = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
    // By its whole path, so that this runs again, and gives the new root, once the crate has moved.
    println!("cargo::rerun-if-changed={root}/build.rs");
    println!("cargo::metadata=root={root}");
    let target = env::var("TARGET").unwrap_or_default();
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    for cfg in cfgs(&target, &flags) {
        println!("cargo::rustc-cfg={cfg}");
    }
}

/// The `cfg`s for a target and rustc's flags, which the byte 0x1f separates.
pub(crate) fn cfgs(target: &str, flags: &str) -> Vec<&'static str> {
    // rustc takes `target_cpu` for `target-cpu`.
    let flags = flags.replace('_', "-");
    let values = |key| {
        let flags = flags.split('\x1f');
        flags.filter_map(move |flag: &str| Some(flag.split_once(key)?.1))
    };
    let has_feature =
        |feature| values("target-feature=").any(|list| list.split(',').any(|each| each == feature));

    // Flags also reach builds for other processors.
    if !(target.starts_with("thumbv7em") || target.starts_with("thumbv8m.main")) {
        return Vec::new();
    }

    let (has_dsp, has_helium) = match values("target-cpu=").next_back() {
        None | Some("generic") => (target.starts_with("thumbv7em"), false),
        Some(cpu) => (PROCESSORS.iter().find(|(name, _)| *name == cpu))
            .map_or((false, false), |&(_, has_helium)| (true, has_helium)),
    };
    // The DSP loops load words from any address. They also need r9, which holds the base of a
    // program's data where that may move.
    let reserves_r9 = has_feature("+reserve-r9")
        || values("relocation-model=").any(|model| model.ends_with("rwpi"));
    let dsp = has_dsp && !has_feature("-dsp") && !has_feature("+strict-align") && !reserves_r9;
    // Helium uses the FPU's registers, which start-up code turns on only for the hard-float ABI.
    let has_fpu = target.ends_with("eabihf") && !has_feature("-fpregs");
    let helium = dsp && has_helium && has_fpu && !has_feature("-mve");
    let cfgs = [("arm_dsp", dsp), ("arm_fpu", has_fpu), ("helium", helium)].into_iter();
    cfgs.filter_map(|(cfg, is_set)| is_set.then_some(cfg))
        .collect()
}
