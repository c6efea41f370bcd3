use crate::{Case, assert_has, demitasse, printed};

#[test]
fn it_prints_a_median() {
    let case = Case::named("keywords_int8");
    let text = printed(demitasse(&[
        &"bench",
        &case.model(),
        &case.input(0),
        &"--threads",
        &"2",
        &"--runs",
        &"3",
    ]));
    let median = text.strip_prefix("runs: 3\nmedian ms: ").expect(&text);
    assert!(median.trim_end().parse::<f64>().unwrap() > 0.0);
}

#[test]
fn layers_have_their_shares_and_the_work_for_the_given_dims() {
    let case = Case::named("residual_traced");
    let batch_of_3 = case.0.join("1/input_0.npy");
    let text = printed(demitasse(&[
        &"bench",
        &case.model(),
        &batch_of_3,
        &"--layers",
        &"--runs=2",
    ]));
    // 3 · 5 · 5 · 6 outputs of 3 · 3 · 3 products, and 3 · 4 of 6.
    assert_has(
        &text,
        &[
            "% 12150 /stem/stem.0/Conv\n",
            "% 72 /head/Gemm\n",
            "\nmedian ms: ",
        ],
    );
    let shares = text
        .split_whitespace()
        .filter_map(|word| word.strip_suffix('%'));
    let total: f64 = shares.map(|share| share.parse::<f64>().unwrap()).sum();
    assert!((total - 100.0).abs() < 1.0, "{text}");
}
