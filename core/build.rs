//! Turns the target, or `DEMITASSE_PLATFORM`, into the `cfg`s that `src/platform.rs` documents.
//! They are `cfg`s, and not only constants, because attributes such as `inline` depend on them.

use std::env;

/// Each platform, and the `cfg`s that it sets.
const PLATFORMS: [(&str, &[&str]); 4] = [
    ("host", &[]),
    ("small-stack", &["small_stack"]),
    ("rtos", &["small_stack", "small_code"]),
    ("mcu", &["small_stack", "small_code", "few_devices"]),
];

/// Systems that Rust counts as Unix, though their tasks have stacks of a few KiB.
const EMBEDDED_UNIXES: [&str; 6] = ["espidf", "horizon", "nuttx", "rtems", "vita", "vxworks"];

fn main() {
    println!("cargo::rerun-if-env-changed=DEMITASSE_PLATFORM");
    println!("cargo::rustc-check-cfg=cfg(small_stack, small_code, few_devices)");
    let chosen = env::var("DEMITASSE_PLATFORM").unwrap_or_default();
    let name = match chosen.as_str() {
        "" => default_platform(),
        name => name,
    };
    match PLATFORMS.iter().find(|(known, _)| *known == name) {
        Some((_, cfgs)) => cfgs
            .iter()
            .for_each(|cfg| println!("cargo::rustc-cfg={cfg}")),
        None => println!(
            "cargo::error=DEMITASSE_PLATFORM is {name:?}: choose one of {}",
            PLATFORMS.map(|(known, _)| known).join(", ")
        ),
    }
}

fn default_platform() -> &'static str {
    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    let (os, families) = (target("OS"), target("FAMILY"));
    let is_a = |family| families.split(',').any(|each| each == family);
    if is_a("wasm") {
        "small-stack"
    } else if is_a("windows") || (is_a("unix") && !EMBEDDED_UNIXES.contains(&os.as_str())) {
        "host"
    } else if target("POINTER_WIDTH") == "64" {
        "small-stack"
    } else if os == "none" {
        "mcu"
    } else {
        "rtos"
    }
}
