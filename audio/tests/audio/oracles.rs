//! The cases that `make_cases.py` recorded from `kaldi-native-fbank` and TensorFlow.

use demitasse_audio::{Options, Window};
use serde_json::{Value, from_value};

use crate::{Frames, features};

fn options(case: &Value) -> Options {
    let preset = match case["preset"].as_str().unwrap() {
        "kaldi_fbank" => Options::kaldi_fbank,
        "kaldi_mfcc" => Options::kaldi_mfcc,
        "tensorflow_mfcc" => Options::tensorflow_mfcc,
        other => panic!("no preset is named {other}"),
    };
    let mut options = preset(from_value(case["sample_rate"].clone()).unwrap());
    for (name, value) in case["changes"].as_object().unwrap() {
        macro_rules! set {
            ($($field:ident)*) => {
                match name.as_str() {
                    $(stringify!($field) => options.$field = from_value(value.clone()).unwrap(),)*
                    "window" => options.window = window(value.as_str().unwrap()),
                    other => panic!("no option is named {other}"),
                }
            };
        }
        set!(
            scale frame_length frame_shift snip_edges remove_dc_offset preemph_coeff use_power
            num_bins low_freq high_freq use_log_fbank log_offset num_ceps cepstral_lifter use_energy
            raw_energy energy_floor htk_compat
        );
    }
    options
}

fn window(name: &str) -> Window {
    match name {
        "hann" => Window::Hann,
        "hanning" => Window::Hanning,
        "hamming" => Window::Hamming,
        "blackman" => Window::Blackman,
        "sine" => Window::Sine,
        "rectangular" => Window::Rectangular,
        other => panic!("no window is named {other}"),
    }
}

#[test]
fn features_are_those_of_kaldi_and_tensorflow() {
    let file: Value = serde_json::from_str(include_str!("../cases.json")).unwrap();
    let signal: Vec<i16> = from_value(file["signal"].clone()).unwrap();
    for case in file["cases"].as_array().unwrap() {
        let name = format!(
            "{} {} {}",
            case["preset"], case["sample_rate"], case["changes"]
        );
        let (options, len) = (options(case), case["samples"].as_u64().unwrap() as usize);
        let ours = features(&options, &signal[..len]);
        let theirs: Frames = from_value(case["frames"].clone()).unwrap();

        let widths = |frames: &Frames| Vec::from_iter(frames.iter().map(Vec::len));
        let foretold = vec![options.frame_width(); options.num_frames(len)];
        assert_eq!([&widths(&ours), &foretold], [&widths(&theirs); 2], "{name}");
        for (at, (ours, theirs)) in ours.concat().into_iter().zip(theirs.concat()).enumerate() {
            // An error in a logarithm is a relative error in what it is taken of.
            let unit = if options.use_log_fbank { 1.0 } else { theirs };
            let is_close = (ours - theirs).abs() <= 1e-3 * unit;
            assert!(is_close, "{name}: feature {at} is {ours}, not {theirs}");
        }
    }
}
