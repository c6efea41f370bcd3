//! The audio front end. It needs no context, so it links nothing of the tensors.

use core::convert::identity;
use core::ffi::{c_char, c_void};
use core::{ptr, slice};

use demitasse::audio::{Error, FrontEnd, Options, Window};

use super::context::answer;
use crate::boundary::status::{self, DMT_ARGUMENT, DMT_NULL_POINTER, Status};
use crate::state::Refusal;

constants! {
    u32, identity;
    /// Kaldi's default filter banks and MFCC, without dither.
    DMT_AUDIO_KALDI_FBANK = 0,
    DMT_AUDIO_KALDI_MFCC = 1,
    /// MFCC by tf.signal, as MLPerf Tiny's keyword model takes them.
    DMT_AUDIO_TENSORFLOW_MFCC = 2,
    /// The taper of a frame. HANN is periodic, and the others are symmetric.
    DMT_AUDIO_WINDOW_POVEY = 0,
    DMT_AUDIO_WINDOW_HANN = 1,
    DMT_AUDIO_WINDOW_HANNING = 2,
    DMT_AUDIO_WINDOW_HAMMING = 3,
    DMT_AUDIO_WINDOW_BLACKMAN = 4,
    DMT_AUDIO_WINDOW_SINE = 5,
    DMT_AUDIO_WINDOW_RECTANGULAR = 6,
}

const WINDOWS: [(u32, Window); 7] = [
    (DMT_AUDIO_WINDOW_POVEY, Window::Povey),
    (DMT_AUDIO_WINDOW_HANN, Window::Hann),
    (DMT_AUDIO_WINDOW_HANNING, Window::Hanning),
    (DMT_AUDIO_WINDOW_HAMMING, Window::Hamming),
    (DMT_AUDIO_WINDOW_BLACKMAN, Window::Blackman),
    (DMT_AUDIO_WINDOW_SINE, Window::Sine),
    (DMT_AUDIO_WINDOW_RECTANGULAR, Window::Rectangular),
];

types! {
    /// How samples become features. Get it from dmt_audio_preset, and set the fields that differ.
    /// docs/audio.md explains each.
    struct AudioOptions as dmt_audio_options {
        sample_rate: u32,
        scale: f32,
        /// In samples.
        frame_length: usize,
        frame_shift: usize,
        dither: f32,
        preemph_coeff: f32,
        /// A DMT_AUDIO_WINDOW_ constant.
        window: u32,
        num_bins: usize,
        low_freq: f32,
        high_freq: f32,
        log_floor: f32,
        log_offset: f32,
        /// 0 for filter banks.
        num_ceps: usize,
        cepstral_lifter: f32,
        energy_floor: f32,
        snip_edges: bool,
        remove_dc_offset: bool,
        use_power: bool,
        use_log_fbank: bool,
        orthonormal_dct: bool,
        use_energy: bool,
        raw_energy: bool,
        htk_compat: bool,
        /// Room for later fields. Leave it zero.
        reserved: [usize; 8],
    };
    /// The sizes that follow from some options.
    struct AudioSizes as dmt_audio_sizes {
        /// What dmt_audio_new needs on this machine, at any address.
        buffer_bytes: usize,
        /// The features in a frame.
        frame_width: usize,
        /// The frames in a whole stream of the given length.
        num_frames: usize,
        /// Room for later fields, which gets zeros.
        reserved: [usize; 5],
    };
}

// Compiled programs rely on this size, so a new field takes its room from `reserved`.
const _: () = assert!(size_of::<AudioSizes>() == size_of::<[usize; 8]>());

/// Converts the options both ways, given the fields that are the same in C and in Rust.
macro_rules! conversions {
    ($($field:ident)*) => {
        impl AudioOptions {
            fn of(options: Options) -> Self {
                let window = WINDOWS.iter().find(|pair| pair.1 == options.window);
                Self {
                    $($field: options.$field,)*
                    window: window.map_or(u32::MAX, |pair| pair.0),
                    reserved: Default::default(),
                }
            }

            fn with_window(&self, window: Window) -> Options {
                let mut options = Options::kaldi_fbank(self.sample_rate);
                $(options.$field = self.$field;)*
                options.window = window;
                options
            }
        }
    };
}

conversions! {
    sample_rate scale frame_length frame_shift dither preemph_coeff num_bins low_freq high_freq
    log_floor log_offset num_ceps cepstral_lifter energy_floor snip_edges remove_dc_offset use_power
    use_log_fbank orthonormal_dct use_energy raw_energy htk_compat
}

/// A `dmt_audio`. The front end's memory follows it in the same buffer.
#[repr(C)]
pub struct Audio {
    /// Made from its own address, so that one which was moved or never made is told by one word.
    seal: usize,
    front_end: FrontEnd<'static>,
}

fn seal_for(audio: *const Audio) -> usize {
    audio.addr() ^ 0x0a0d_10fe
}

functions! {
    /// Gives the options of a DMT_AUDIO_ preset. In these calls `reason` is as for dmt_context_new.
    fn dmt_audio_preset(preset: u32, sample_rate: u32, out: *mut AudioOptions, reason: *mut *const c_char) -> Status {
        let options = match preset {
            DMT_AUDIO_KALDI_FBANK => Ok(Options::kaldi_fbank(sample_rate)),
            DMT_AUDIO_KALDI_MFCC => Ok(Options::kaldi_mfcc(sample_rate)),
            DMT_AUDIO_TENSORFLOW_MFCC => Ok(Options::tensorflow_mfcc(sample_rate)),
            _ => Err((DMT_ARGUMENT, c"preset is no DMT_AUDIO_ preset")),
        };
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe { answer(out, reason, || options.map(AudioOptions::of)) }
    }

    /// Checks the options, and gives their sizes for a stream of that many samples.
    fn dmt_audio_measure(
        options: *const AudioOptions,
        samples: usize,
        out: *mut AudioSizes,
        reason: *mut *const c_char,
    ) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe {
            answer(out, reason, || {
                let options = read_options(options)?;
                Ok(AudioSizes {
                    buffer_bytes: buffer_bytes(&options),
                    frame_width: options.frame_width(),
                    num_frames: options.num_frames(samples),
                    reserved: Default::default(),
                })
            })
        }
    }

    /// Makes a front end inside `buffer`, which may have any address. It serves one call at a time,
    /// and needs no destroying: once you are done with it, the buffer is yours again.
    fn dmt_audio_new(
        buffer: *mut c_void,
        bytes: usize,
        options: *const AudioOptions,
        out: *mut *mut Audio,
        reason: *mut *const c_char,
    ) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe { answer(out, reason, || build(buffer, bytes, &read_options(options)?)) }
    }

    /// Takes samples until a frame is complete, moving `*samples` on and counting `*count` down. It
    /// gives the frame's features, which last until the next call, or null once `*count` is 0 and no
    /// frame is complete. If a sample that it would take is NaN or out of range, it takes none.
    fn dmt_audio_next_frame_f32(
        audio: *mut Audio,
        samples: *mut *const f32,
        count: *mut usize,
        out: *mut *const f32,
        reason: *mut *const c_char,
    ) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe { answer(out, reason, || next_frame(audio, samples, count)) }
    }

    /// The same for 16-bit samples, which only the options' `scale` scales.
    fn dmt_audio_next_frame_i16(
        audio: *mut Audio,
        samples: *mut *const i16,
        count: *mut usize,
        out: *mut *const f32,
        reason: *mut *const c_char,
    ) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe { answer(out, reason, || next_frame(audio, samples, count)) }
    }

    /// Ends the stream. Each call gives one of the frames that reach past its end, of which there are
    /// none with `snip_edges`. Then it gives null, and a new stream starts.
    fn dmt_audio_flush(audio: *mut Audio, out: *mut *const f32, reason: *mut *const c_char) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe { answer(out, reason, || Ok(first_feature(front_end(audio)?.flush()))) }
    }
}

fn refusal(error: Error) -> Refusal {
    (DMT_ARGUMENT, error.as_c_str())
}

fn checked<T>(pointer: *const T) -> Result<*mut T, Refusal> {
    if pointer.is_null() {
        Err((
            DMT_NULL_POINTER,
            c"audio, buffer, options, samples or count is null",
        ))
    } else if !pointer.is_aligned() {
        Err((
            DMT_ARGUMENT,
            c"audio, options, samples or count is misaligned",
        ))
    } else {
        Ok(pointer.cast_mut())
    }
}

fn first_feature(frame: Option<&[f32]>) -> *const f32 {
    frame.map_or(ptr::null(), <[f32]>::as_ptr)
}

fn buffer_bytes(options: &Options) -> usize {
    align_of::<Audio>() - 1 + size_of::<Audio>() + options.memory_len() * size_of::<f32>()
}

/// # Safety
///
/// `given` is null or can be read.
unsafe fn read_options(given: *const AudioOptions) -> Result<Options, Refusal> {
    // SAFETY: the caller's promise.
    let given = unsafe { &*checked(given)? };
    if given.reserved.iter().any(|&word| word != 0) {
        let reason = c"options has a field that this version lacks: zero it, or link a later one";
        return Err((status::DMT_UNSUPPORTED, reason));
    }
    let window = WINDOWS.iter().find(|pair| pair.0 == given.window);
    let window = window.ok_or((DMT_ARGUMENT, c"window is no DMT_AUDIO_WINDOW_ constant"))?;
    let options = given.with_window(window.1);
    options.check().map(|()| options).map_err(refusal)
}

/// # Safety
///
/// `buffer` is null, or has that many bytes, which are ours from now on.
unsafe fn build(
    buffer: *mut c_void,
    bytes: usize,
    options: &Options,
) -> Result<*mut Audio, Refusal> {
    let start = checked(buffer.cast::<u8>())?;
    if bytes < buffer_bytes(options) {
        let reason = c"the buffer is shorter than the buffer_bytes of dmt_audio_measure";
        return Err((status::DMT_OUT_OF_MEMORY, reason));
    }
    // SAFETY: the buffer has room for the padding, an `Audio` and the floats, which are aligned as
    // it is, and are initialised before a slice is made of them.
    unsafe {
        let padding = start.addr().wrapping_neg() % align_of::<Audio>();
        let audio = start.add(padding).cast::<Audio>();
        let (floats, len) = (audio.add(1).cast::<f32>(), options.memory_len());
        floats.write_bytes(0, len);
        let front_end = FrontEnd::new(options, slice::from_raw_parts_mut(floats, len));
        audio.write(Audio {
            seal: seal_for(audio),
            front_end: front_end.map_err(refusal)?,
        });
        Ok(audio)
    }
}

/// # Safety
///
/// `audio` is null or can be read, and no other call is using it.
unsafe fn front_end<'a>(audio: *mut Audio) -> Result<&'a mut FrontEnd<'static>, Refusal> {
    // SAFETY: the first word can be read, and only `build` writes that seal there.
    unsafe {
        if checked(audio)?.cast::<usize>().read() != seal_for(audio) {
            let reason = c"the front end was moved, overwritten or never made";
            return Err((status::DMT_BAD_CONTEXT, reason));
        }
        Ok(&mut (*audio).front_end)
    }
}

/// # Safety
///
/// As for [`front_end`]. `samples` and `count` are null, or can be written and describe a list.
unsafe fn next_frame<S: Copy + Into<f32>>(
    audio: *mut Audio,
    samples: *mut *const S,
    count: *mut usize,
) -> Result<*const f32, Refusal> {
    // SAFETY: the caller's promise, for pointers that are checked first.
    unsafe {
        let front_end = front_end(audio)?;
        let mut rest = match (checked(samples)?.read(), checked(count)?.read()) {
            (_, 0) => return Ok(ptr::null()),
            (first, len) if len <= isize::MAX as usize / size_of::<S>() => {
                slice::from_raw_parts(checked(first)?, len)
            }
            _ => {
                return Err((
                    status::DMT_OVERFLOW,
                    c"samples is longer than the address space",
                ));
            }
        };
        let frame = front_end.next_frame(&mut rest).map_err(refusal)?;
        samples.write(rest.as_ptr());
        count.write(rest.len());
        Ok(first_feature(frame))
    }
}
