//! Options, memory and samples that are out of range, and those just within it.

use demitasse_audio::{Error, FrontEnd, Options, Window};

use crate::{features, noise, stream, with_front_end};

#[test]
fn an_option_out_of_range_is_named() {
    macro_rules! refused {
        ($($field:ident = $values:expr => $error:ident,)*) => {$(
            for value in $values {
                let mut options = Options::kaldi_mfcc(16000);
                options.$field = value;
                let error = FrontEnd::new(&options, &mut [0.0; 4096]).unwrap_err();
                assert_eq!(error, Error::$error, "{options:?}");
                assert!(error.to_string().contains(stringify!($field)), "{error}");
                assert_eq!([options.memory_len(), options.num_frames(16000)], [0, 0]);
            }
        )*};
    }
    let never = [-1.0, f32::NAN, f32::INFINITY];
    let never_nor = |other| never.into_iter().chain([other]);
    refused! {
        sample_rate = [0, 40] => Frequencies,
        scale = never_nor(0.0) => Scale,
        frame_length = [0, 25, 32, 2049, usize::MAX] => FrameLength,
        frame_shift = [0, usize::MAX] => FrameShift,
        dither = never_nor(1e10) => Dither,
        preemph_coeff = never_nor(1.01) => Preemphasis,
        num_bins = [0, 1025, usize::MAX] => Bins,
        low_freq = never_nor(8000.0) => Frequencies,
        high_freq = [20.0, 8001.0, -8000.0, f32::NAN] => Frequencies,
        use_log_fbank = [false] => Cepstra,
        log_floor = never_nor(0.0) => Floor,
        log_offset = never => Floor,
        energy_floor = never => Floor,
        num_ceps = [24, usize::MAX] => Cepstra,
        cepstral_lifter = never_nor(0.5) => Lifter,
    }
}

#[test]
fn memory_may_be_longer_but_not_shorter() {
    let (options, samples) = (Options::tensorflow_mfcc(16000), noise(900));
    let mut memory = vec![0.0; options.memory_len() + 100];
    let short = FrontEnd::new(&options, &mut memory[101..]);
    assert_eq!(short.unwrap_err(), Error::Memory);
    let mut front_end = FrontEnd::new(&options, &mut memory).unwrap();
    assert_eq!(
        stream(&mut front_end, [&samples[..]]),
        features(&options, &samples)
    );
}

#[test]
fn a_bad_sample_changes_nothing() {
    let (options, samples) = (Options::kaldi_fbank(8000), noise(400));
    for bad in [f32::NAN, f32::INFINITY, -2e15] {
        let frames = with_front_end(&options, |front_end| {
            assert_eq!(front_end.next_frame(&mut &samples[..50]), Ok(None));
            let mut chunk = &[1.0, 2.0, bad, 3.0][..];
            assert_eq!(front_end.next_frame(&mut chunk), Err(Error::Sample));
            assert_eq!(chunk.len(), 4);
            stream(front_end, [&samples[50..]])
        });
        assert_eq!(frames, features(&options, &samples));
    }
}

#[test]
fn features_are_finite_at_the_limits() {
    let extremes: [fn(&mut Options); 6] = [
        |it| (it.frame_length, it.num_bins, it.low_freq) = (2048, 1, 0.0),
        |it| (it.frame_length, it.num_bins) = (33, 1024),
        |it| (it.num_bins, it.num_ceps, it.cepstral_lifter) = (200, 200, 1.0),
        |it| (it.low_freq, it.high_freq) = (7999.0, 8000.0),
        |it| (it.low_freq, it.high_freq) = (0.0, 1.0),
        |it| (it.sample_rate, it.dither) = (u32::MAX, 1e9),
    ];
    let loudest = Vec::from_iter(noise(2048).iter().map(|&it| 1e15f32.copysign(it.into())));
    for change in extremes {
        let mut options = Options::kaldi_fbank(16000);
        (options.window, options.preemph_coeff) = (Window::Rectangular, 1.0);
        (options.use_energy, options.frame_shift) = (true, 1000);
        change(&mut options);
        for samples in [&loudest[..], &[0.0; 2048]] {
            let features = features(&options, samples).concat();
            assert!(
                !features.is_empty() && features.iter().all(|it| it.is_finite()),
                "{options:?}"
            );
        }
    }
}
