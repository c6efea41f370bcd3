//! Plays the cases that `generate.py` wrote. `ONNX_CASES` names a folder with others.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use demitasse::prelude::*;
use demitasse_import::Model;
use flate2::read::GzDecoder;
use serde_json::Value;

type Outcome<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub fn cases(kind: &str) -> Vec<Value> {
    let committed = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/onnx");
    let folder = std::env::var_os("ONNX_CASES").map_or(committed.into(), PathBuf::from);
    let file = File::open(folder.join(format!("{kind}.jsonl.gz"))).unwrap();
    let lines = BufReader::new(GzDecoder::new(file)).lines();
    lines
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .collect()
}

pub fn file(case: &Value) -> Vec<u8> {
    let hex = case["model"].as_str().unwrap();
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn tensor(listed: &Value) -> Tensor<'static> {
    let dtype = listed["dtype"]
        .as_str()
        .unwrap()
        .replace("float", "f")
        .replace("uint", "u")
        .replace("int", "i");
    let dtype = DType::ALL.iter().find(|it| it.name() == dtype).unwrap();
    let dims: Vec<_> = list(&listed["dims"])
        .map(|dim| dim.as_u64().unwrap() as usize)
        .collect();
    let values: Vec<_> = list(&listed["values"])
        .map(|it| it.as_f64().unwrap())
        .collect();
    demitasse::context()
        .from_slice(&values, dims)
        .unwrap()
        .cast(*dtype)
        .unwrap()
}

/// Floats agree within 10⁻⁴, and integers within `slack`.
fn compare(what: &str, given: &Tensor<'static>, listed: &Value, slack: f64) -> Outcome {
    let wanted = tensor(listed);
    let [ours, theirs] =
        [given, &wanted].map(|it| it.cast(DType::F64).unwrap().to_vec::<f64>().unwrap());
    let room = |wanted: f64| {
        if given.dtype().is_float() {
            1e-4 * wanted.abs().max(1.0)
        } else {
            slack
        }
    };
    let agree = ours
        .iter()
        .zip(&theirs)
        .all(|(a, &b)| (a - b).abs() <= room(b));
    match agree && (given.dtype(), given.dims()) == (wanted.dtype(), wanted.dims()) {
        true => Ok(()),
        false => Err(format!(
            "{what} is {} {given}, not {} {wanted}",
            given.dtype(),
            wanted.dtype()
        )
        .into()),
    }
}

fn play_all(kind: &str, play: fn(&Value, Model<'static>, &[&Tensor<'static>]) -> Outcome) {
    let outcome = |case: &Value| {
        let inputs: Vec<_> = list(&case["inputs"]).map(tensor).collect();
        play(
            case,
            Model::from_bytes(demitasse::context(), file(case))?,
            &inputs.iter().collect::<Vec<_>>(),
        )
    };
    let cases = cases(kind);
    let failures = cases
        .iter()
        .filter_map(|case| Some(format!("{}: {}", case["name"], outcome(case).err()?)));
    let failures: Vec<_> = failures.collect();
    assert!(!cases.is_empty());
    assert!(
        failures.is_empty(),
        "{} of {} fail:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

#[test]
fn operators_give_what_onnx_runtime_does() {
    play_all("operators", |case, model, inputs| {
        let (outputs, slack) = (model.run(inputs)?, case["slack"].as_f64().unwrap());
        assert_eq!(outputs.len(), list(&case["outputs"]).count());
        outputs
            .iter()
            .zip(list(&case["outputs"]))
            .try_for_each(|(given, wanted)| compare("an output", given, wanted, slack))
    });
}

#[test]
fn gradients_are_those_of_the_networks_in_pytorch() {
    play_all("gradients", |case, mut model, inputs| {
        // That of the input has no name.
        let gradients = case["gradients"].as_object().unwrap();
        let track = |name: &String| match name.is_empty() {
            true => Ok(inputs[0].require_grad()?),
            false => model.unfreeze_weight(name),
        };
        let tracked: Vec<_> = gradients
            .keys()
            .map(track)
            .collect::<demitasse_import::Result<_>>()?;
        let y = model.forward(inputs)?.remove(0);
        compare("the output", &y, &case["outputs"][0], 0.0)?;
        y.sin()?.sum_all()?.backward()?;
        tracked
            .iter()
            .zip(gradients)
            .try_for_each(|(tensor, (name, wanted))| compare(name, &tensor.grad()?, wanted, 0.0))
    });
}
