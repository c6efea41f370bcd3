//! A worked example of each function that comes from Kaldi.

use std::collections::HashSet;

use demitasse_core::pattern::{
    Joint, KALDI_TENSOR_MAX_DIM, Overlap, Pattern, PatternCode, Rebaser,
};
use demitasse_core::{ErrorKind, Result};

use crate::{contiguous, pattern};

#[test]
fn check_is_looser_than_axis_dominance() {
    assert!(!pattern(&[2, 3], &[5, 2], 0).is_axis_dominant());
    assert!(pattern(&[2, 3], &[6, 2], 0).is_axis_dominant());
    let touching = Pattern::new(&[2, 3], &[4, 2], 0);
    assert_eq!(touching.unwrap_err().kind(), ErrorKind::AxesDoNotNest);
    assert_eq!(contiguous(&[2; KALDI_TENSOR_MAX_DIM]).rank(), 6);
}

#[test]
fn pattern_properties() {
    let x = pattern(&[2, 3], &[-10, 2], 11);
    assert_eq!((x.numel(), x.min_index(), x.max_index()), (6, 1, 15));
}

#[test]
fn pattern_codes() {
    let cases: [(&[usize], &[isize], u16); 12] = [
        (&[], &[], 0x000),
        (&[2], &[1], 0x101),
        (&[2, 1], &[1, 0], 0x202),
        (&[2, 2], &[2, 1], 0x103),
        (&[2, 2], &[1, 2], 0x203),
        (&[2, 1, 1], &[2, 0, 0], 0x004),
        (&[2, 1, 1], &[1, 0, 0], 0x304),
        (&[2, 2, 1], &[2, 1, 0], 0x206),
        (&[2, 2, 1], &[1, 2, 0], 0x306),
        (&[2, 1, 2], &[2, 0, 1], 0x105),
        (&[2, 1, 2], &[1, 0, 2], 0x305),
        (&[2], &[-1], 0x801),
    ];
    for (dims, strides, bits) in cases {
        assert_eq!(pattern(dims, strides, 1).code().bits(), bits, "{strides:?}");
    }
    let [a, b] = [contiguous(&[2, 1]), pattern(&[2], &[-1], 1)].map(|x| x.code());
    assert_eq!(PatternCode::combine([a, b]), 0x202_801);
    assert_eq!(PatternCode::combine([a, b, a]), 0x202_801_202);
    assert_eq!(
        [a.has_negative_stride(), b.has_negative_stride()],
        [false, true]
    );
    assert_eq!(
        [0, 1, 2].map(|raxis| a.is_trivial(raxis)),
        [true, false, true]
    );
}

#[test]
fn axes_and_raxes() -> Result {
    let x = contiguous(&[2, 1, 3]);
    assert_eq!([x.raxis(-1)?, x.raxis(-3)?, x.raxis(0)?], [0, 2, 2]);
    assert_eq!(
        [x.squeeze(1)?, x.squeeze_r(1)?, x.squeeze_all()],
        [contiguous(&[2, 3]); 3]
    );
    assert_eq!(
        [x.unsqueeze(3)?, x.unsqueeze_r(0)?],
        [contiguous(&[2, 1, 3, 1]); 2]
    );
    assert_eq!(
        [x.transpose(0, 2)?, x.swap_raxes(0, 2, false)?],
        [pattern(&[3, 1, 2], &[1, 0, 3], 0); 2]
    );
    assert_eq!(
        x.swap_raxes(0, 4, true)?,
        pattern(&[3, 1, 2, 1, 1], &[1, 0, 3, 0, 0], 0)
    );
    Ok(())
}

#[test]
fn slice_and_select() -> Result {
    let x = contiguous(&[4, 5]);
    assert_eq!(x.slice(-1, 1, 5, 3)?, pattern(&[4, 2], &[5, 3], 1));
    assert_eq!(x.slice(0, 3, 4, 1)?, pattern(&[1, 5], &[0, 1], 15));
    assert_eq!(x.select(0, 3)?, pattern(&[5], &[1], 15));
    Ok(())
}

#[test]
fn comparisons() {
    let [matrix, row, vector, column] = &[&[2, 3][..], &[1, 3], &[3], &[2, 1]].map(contiguous);
    assert!(Pattern::broadcastable(&[row, column, matrix]));
    assert!(!Pattern::broadcastable(&[row, &contiguous(&[2])]));
    assert!(Pattern::broadcastable_to(&[row, column], matrix));
    assert!(!Pattern::broadcastable_to(&[row], column));
    assert!(matrix.dims_geq(vector) && !vector.dims_geq(matrix));
    assert!(matrix.dims_at_least(vector) && !vector.dims_at_least(matrix));
    let (three, two) = (contiguous(&[3]), contiguous(&[1, 2]));
    assert!(three.dims_at_least(&two) && !two.dims_at_least(&three) && !three.dims_geq(&two));
    assert!(row.same_padded_dims(vector) && !row.same_dims(vector));
    assert!(Pattern::all_same_padded_dims(&[row, vector, row]));
    assert!(!Pattern::all_same_padded_dims(&[row, vector, matrix]));
    assert!(matrix.same_strides(&contiguous(&[7, 3])) && !matrix.same_strides(row));
}

#[test]
fn reducing_one_pattern() {
    let cases = [
        (pattern(&[4, 3], &[1, 4], 0), contiguous(&[12])),
        (pattern(&[9], &[-1], 8), contiguous(&[9])),
        (
            pattern(&[2, 3, 4], &[100, 4, 1], 0),
            pattern(&[2, 12], &[100, 1], 0),
        ),
    ];
    for (given, canonical) in cases {
        assert_eq!(given.canonical(), canonical);
        assert!(canonical.is_canonical() && !given.is_canonical());
    }
    let backwards = pattern(&[2, 3, 4], &[100, -4, -1], 11);
    assert_eq!(
        backwards.reduced_in_order(),
        pattern(&[2, 12], &[100, -1], 11)
    );
}

#[test]
fn reducing_patterns_together() -> Result {
    let (images, bias) = (contiguous(&[2, 3, 4, 5]), contiguous(&[3, 1, 1]));
    let reduced = Joint::new([&images, &bias])?.patterns();
    assert_eq!(reduced, [contiguous(&[2, 3, 20]), contiguous(&[1, 3, 1])]);
    Ok(())
}

#[test]
fn views_of_a_gapped_matrix() {
    let gapped = pattern(&[100, 9], &[10, 1], 0);
    assert_eq!(
        gapped.view(&[50, 2, 3, 3]),
        Ok(pattern(&[50, 2, 3, 3], &[20, 10, 3, 1], 0))
    );
    assert_eq!(
        gapped.view(&[30, 10, 3]).unwrap_err().kind(),
        ErrorKind::NoView
    );
}

#[test]
fn ordering_axes() {
    let x = pattern(&[2, 1, 3, 1, 4], &[-12, 0, 1, 0, 3], 12);
    assert_eq!(
        x.sort_axes(),
        pattern(&[4, 3, 1, 1, 2], &[3, 1, 0, 0, -12], 12)
    );
    assert_eq!(x.raxis_with_smallest_stride(), Some(1));
    assert_eq!(x.squeeze_all().raxis_with_smallest_stride(), Some(1));
    assert_eq!(Pattern::SCALAR.raxis_with_smallest_stride(), None);
}

#[test]
fn converting_memory_indexes() -> Result {
    let (gapped, dense) = (pattern(&[2, 3], &[5, 1], 0), contiguous(&[2, 3]));
    assert_eq!(gapped.padded_index_of(6), Some([0, 0, 0, 0, 1, 1]));
    assert_eq!(gapped.padded_index_of(3), None);
    assert_eq!(gapped.convert_index(6, &dense)?, 4);
    let row = contiguous(&[1, 3]);
    assert_eq!(gapped.convert_index(6, &row)?, 1);
    assert_eq!(
        row.convert_index(1, &gapped).unwrap_err().kind(),
        ErrorKind::Shape
    );
    // The same difference, within a row and across the end of one.
    assert_eq!(dense.convert_difference(2, -1, &gapped)?, -1);
    assert_eq!(dense.convert_difference(3, -1, &gapped)?, -3);
    Ok(())
}

#[test]
fn interleaved_patterns_do_not_overlap() {
    let (even, odd) = (pattern(&[5], &[2], 0), pattern(&[5], &[2], 1));
    assert_eq!(even.overlap(&odd), Overlap::No);
    assert_eq!(even.overlap(&pattern(&[2], &[5], 1)), Overlap::Yes);
}

#[test]
fn density() {
    let answers = |x: Pattern| {
        [
            x.is_contiguous(),
            x.is_compact(),
            x.is_justified(),
            x.is_compact_and_justified(),
        ]
    };
    assert_eq!(
        answers(pattern(&[2, 3], &[3, 1], 7)),
        [true, true, false, false]
    );
    assert_eq!(
        answers(pattern(&[2, 3], &[-1, 2], 1)),
        [false, true, true, true]
    );
    assert_eq!(
        answers(pattern(&[2, 3], &[4, 1], 0)),
        [false, false, true, false]
    );
}

#[test]
fn stride_signs_and_order() {
    let answers = |x: Pattern| {
        [
            x.has_nonnegative_strides(),
            x.has_normalized_strides(),
            x.has_normalized_positive_strides(),
        ]
    };
    assert_eq!(answers(contiguous(&[2, 3])), [true, true, true]);
    assert_eq!(answers(contiguous(&[2, 1, 3])), [true, true, false]);
    assert_eq!(answers(pattern(&[2, 3], &[1, 2], 0)), [true, false, false]);
    assert_eq!(
        answers(pattern(&[2, 3], &[3, -1], 2)),
        [false, false, false]
    );
}

#[test]
fn scaling_hashing_and_compacting() {
    let x = pattern(&[2, 3], &[-2, 7], 5);
    assert_eq!(x.scaled(4), Ok(pattern(&[2, 3], &[-8, 28], 20)));
    assert_eq!(x.compacted(), pattern(&[2, 3], &[-1, 2], 1));
    let spellings = [
        pattern(&[1, 2], &[9, 1], 0),
        contiguous(&[1, 2]),
        contiguous(&[2]),
    ];
    assert_eq!(HashSet::from(spellings).len(), 2);
}

#[test]
fn rebasing_checks_the_whole_view() -> Result {
    let data = pattern(&[2, 5], &[6, 1], 0);
    let rebaser = Rebaser::new(&data, &data.compacted())?;
    // The first steps of both are alike, but the longer one runs on into the second row.
    assert_eq!(
        rebaser.rebase(&pattern(&[3], &[2], 0))?,
        pattern(&[3], &[2], 0)
    );
    let longer = rebaser.rebase(&pattern(&[4], &[2], 0));
    assert_eq!(longer.unwrap_err().kind(), ErrorKind::NoView);
    Ok(())
}
