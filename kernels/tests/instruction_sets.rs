//! The build script's choice of loops.

#[path = "../build.rs"]
#[expect(dead_code, reason = "only Cargo calls its `main`")]
mod build;

const M4: &str = "thumbv7em-none-eabihf";
const V8: &str = "thumbv8m.main-none-eabihf";

fn int8_loops(target: &str, flags: &str) -> &'static str {
    let cfgs = build::cfgs(target, &flags.replace(' ', "\x1f"));
    match (cfgs.contains(&"arm_dsp"), cfgs.contains(&"helium")) {
        (false, false) => "plain",
        (true, false) => "DSP",
        (true, true) => "Helium",
        (false, true) => panic!("Helium's loops share code with the DSP's"),
    }
}

#[test]
fn a_processor_gets_its_own_loops() {
    for (target, flags, loops) in [
        (M4, "", "DSP"),
        ("thumbv7em-none-eabi", "-Ctarget-cpu=cortex-m7", "DSP"),
        (V8, "-C target-cpu=cortex-m33", "DSP"),
        (V8, "-C target_cpu=cortex-m55", "Helium"),
        (
            V8,
            "-Ctarget-cpu=cortex-m33 -Ctarget-cpu=cortex-m85",
            "Helium",
        ),
    ] {
        assert_eq!(int8_loops(target, flags), loops, "{target} {flags}");
    }
}

#[test]
fn no_instruction_is_chosen_that_may_be_missing() {
    let m55 = "-Ctarget-cpu=cortex-m55";
    for (target, cpu, flags, loops) in [
        (V8, "", "", "plain"),
        ("thumbv7m-none-eabi", "", "", "plain"),
        (M4, "-Ctarget-cpu=cortex-m3", "", "plain"),
        ("thumbv8m.main-none-eabi", m55, "", "DSP"),
        (V8, m55, "-Ctarget-feature=+fp64,-mve", "DSP"),
        (V8, m55, "-Ctarget-feature=-fpregs", "DSP"),
        (V8, m55, "-Ctarget_feature=-dsp", "plain"),
        ("thumbv8m.base-none-eabi", m55, "", "plain"),
        ("riscv32imac-unknown-none-elf", m55, "", "plain"),
        ("aarch64-apple-darwin", m55, "", "plain"),
    ] {
        let flags = format!("{cpu} {flags}");
        assert_eq!(int8_loops(target, &flags), loops, "{target} {flags}");
    }
}

#[test]
fn the_fpu_is_used_only_with_the_hard_float_abi_of_a_cortex_m() {
    let uses_fpu = |target, flags| build::cfgs(target, flags).contains(&"arm_fpu");
    assert!(uses_fpu(M4, "") && uses_fpu(V8, ""));
    assert!(uses_fpu(M4, "-Crelocation-model=rwpi"));
    assert!(!uses_fpu(M4, "-Ctarget-feature=-fpregs"));
    assert!(!uses_fpu("thumbv7em-none-eabi", "-Ctarget-cpu=cortex-m4"));
    assert!(!uses_fpu("armv7-unknown-linux-gnueabihf", ""));
}

#[test]
fn a_program_that_reserves_r9_or_traps_unaligned_loads_gets_plain_loops() {
    for flags in [
        "-C relocation-model=rwpi",
        "-Crelocation-model=ropi-rwpi",
        "-Ctarget-feature=+reserve-r9",
        "-Ctarget-feature=+strict-align",
    ] {
        assert_eq!(int8_loops(M4, flags), "plain", "{flags}");
    }
    assert_eq!(int8_loops(M4, "-Crelocation-model=ropi"), "DSP");
}
