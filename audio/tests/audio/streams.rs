//! Chunks, the ends of a stream, and one stream after another.

use demitasse_audio::{Options, Window};

use crate::{features, noise, stream, with_front_end};

/// Short frames of each parity, which overlap much, little or not at all.
fn framings() -> Vec<Options> {
    let mut framings = Vec::new();
    for (length, shift) in [(33, 7), (40, 16), (41, 16), (40, 39), (64, 64), (35, 90)] {
        for snip_edges in [true, false] {
            let mut options = Options::kaldi_mfcc(2000);
            (options.frame_length, options.frame_shift) = (length, shift);
            (options.num_bins, options.num_ceps) = (5, 4);
            options.snip_edges = snip_edges;
            framings.push(options);
        }
    }
    framings
}

#[test]
fn any_chunks_give_the_same_bits_stream_after_stream() {
    let samples = noise(250);
    for mut options in framings() {
        options.dither = 100.0;
        let whole = features(&options, &samples);
        with_front_end(&options, |front_end| {
            for len in [1, 2, 7, 16, 33, 40, 64, 101] {
                let with_empty_chunks = samples.chunks(len).flat_map(|chunk| [chunk, &[]]);
                assert_eq!(stream(front_end, with_empty_chunks), whole, "{options:?}");
            }
            for cut in (0..samples.len()).step_by(11) {
                let (first, second) = samples.split_at(cut);
                assert_eq!(stream(front_end, [first, second]), whole, "{options:?}");
            }
        });
    }
}

/// Cuts the frames from all of a stream, by Kaldi's definition.
fn cut_frames(options: &Options, samples: &[i16]) -> Vec<Vec<i16>> {
    let (length, shift) = (options.frame_length, options.frame_shift);
    if options.snip_edges {
        return Vec::from_iter(samples.windows(length).step_by(shift).map(Vec::from));
    }
    let there_and_back = || samples.iter().chain(samples.iter().rev()).copied().cycle();
    let frame = |i| {
        let start = 2 * samples.len() * length + i * shift + shift / 2 - length / 2;
        Vec::from_iter(
            there_and_back()
                .skip(start % (2 * samples.len()))
                .take(length),
        )
    };
    Vec::from_iter((0..(samples.len() + shift / 2) / shift).map(frame))
}

#[test]
fn streams_of_every_length_have_kaldis_frames() {
    for mut options in framings() {
        // Under a taper the samples at a frame's ends would count for nothing.
        options.window = Window::Rectangular;
        let mut one_frame = options;
        one_frame.snip_edges = true;
        for samples in (0..140).map(noise) {
            let frames = cut_frames(&options, &samples);
            let expected = Vec::from_iter(frames.iter().flat_map(|it| features(&one_frame, it)));
            assert_eq!(features(&options, &samples), expected, "{options:?}");
            assert_eq!(options.num_frames(samples.len()), frames.len());
        }
    }
}

#[test]
fn a_reset_forgets_the_stream() {
    let samples = noise(100);
    for mut options in framings() {
        options.dither = 100.0;
        let after_reset = with_front_end(&options, |front_end| {
            front_end.next_frame(&mut &samples[3..]).unwrap();
            front_end.reset();
            stream(front_end, [&samples[..]])
        });
        assert_eq!(after_reset, features(&options, &samples));
    }
}

#[test]
fn the_last_frame_of_a_flush_ends_the_stream() {
    let samples = noise(144);
    for options in framings()
        .into_iter()
        .filter(|it| !it.snip_edges && it.frame_shift < 20)
    {
        let next_stream = with_front_end(&options, |front_end| {
            let mut rest = &samples[..];
            for _ in 0..options.num_frames(samples.len()) {
                if front_end.next_frame(&mut rest).unwrap().is_none() {
                    front_end.flush().unwrap();
                }
            }
            stream(front_end, [&samples[..]])
        });
        assert_eq!(next_stream, features(&options, &samples), "{options:?}");
    }
}

#[test]
fn floats_give_the_features_of_integers() {
    let (mut options, integers) = (Options::kaldi_fbank(8000), noise(400));
    let expected = features(&options, &integers);
    let floats = Vec::from_iter(integers.iter().map(|&sample| f32::from(sample) / 32768.0));
    options.scale = 32768.0;
    assert_eq!(features(&options, &floats), expected);
}

#[test]
fn dither_is_white_noise_of_that_deviation() {
    let mut options = Options::kaldi_fbank(8000);
    (options.dither, options.preemph_coeff, options.window) = (3.0, 0.0, Window::Rectangular);
    (options.use_energy, options.use_log_fbank) = (true, false);
    let frames = features(&options, &[0i16; 32000]);
    let mean =
        |of: &dyn Fn(&Vec<f32>) -> f32| frames.iter().map(of).sum::<f32>() / frames.len() as f32;

    let energy = 9.0 * options.frame_length as f32;
    assert!((mean(&|frame| frame[0].exp()) / energy - 1.0).abs() < 0.02);
    // An impulse of the same energy has a flat spectrum.
    let mut impulse = [0.0; 200];
    impulse[0] = energy.sqrt();
    (options.dither, options.remove_dc_offset) = (0.0, false);
    for (bin, flat) in features(&options, &impulse)[0].iter().enumerate().skip(1) {
        assert!(
            (mean(&|frame| frame[bin]) / flat - 1.0).abs() < 0.15,
            "bin {bin}"
        );
    }
}
