//! Reads cases, and the parameters of their steps.

use std::path::{Path, PathBuf};

use demitasse::{DType, Scalar};
use serde_json::Value;

pub struct Case {
    pub name: String,
    pub steps: Vec<Step>,
}

pub struct Step(Value);

/// The folder that `CONFORMANCE_CASES` names, or else the project's own.
pub fn folder() -> PathBuf {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/cases");
    std::env::var_os("CONFORMANCE_CASES").map_or_else(own, PathBuf::from)
}

/// Every case of every `.jsonl` file in a folder. Finding none is an error.
pub fn load(folder: &Path) -> Result<Vec<Case>, String> {
    let entries =
        std::fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut files: Vec<_> = entries
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<_, _>>()
        .map_err(|error| error.to_string())?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|extension| extension == "jsonl")
    });
    files.sort();

    let mut cases = Vec::new();
    for file in files {
        let text = std::fs::read_to_string(&file)
            .map_err(|error| format!("{}: {error}", file.display()))?;
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.trim().is_empty()) {
            cases.push(
                Case::parse(line).map_err(|why| format!("{}:{number}: {why}", file.display()))?,
            );
        }
    }
    if cases.is_empty() {
        Err(format!("{} holds no cases", folder.display()))
    } else {
        Ok(cases)
    }
}

impl Case {
    pub fn parse(line: &str) -> Result<Self, String> {
        let mut case: Value = serde_json::from_str(line).map_err(|error| error.to_string())?;
        let name = case["name"]
            .as_str()
            .ok_or("a case needs a name")?
            .to_owned();
        match case["steps"].take() {
            Value::Array(steps) if !steps.is_empty() => Ok(Self {
                name,
                steps: steps.into_iter().map(Step).collect(),
            }),
            _ => Err(format!("{name} needs steps")),
        }
    }
}

/// A type that a step's parameter can be read as.
pub trait Parameter: Sized {
    fn read(value: &Value) -> Option<Self>;
}

macro_rules! parameters {
    ($($type:ty: |$value:ident| $read:expr;)*) => {$(
        impl Parameter for $type {
            fn read($value: &Value) -> Option<Self> {
                $read
            }
        }
    )*};
}

parameters! {
    bool: |value| value.as_bool();
    usize: |value| value.as_u64()?.try_into().ok();
    isize: |value| value.as_i64()?.try_into().ok();
    i64: |value| value.as_i64();
    String: |value| value.as_str().map(str::to_owned);
    f64: |value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    Scalar: |value| value.as_i64().map(Scalar::Int).or_else(|| f64::read(value).map(Scalar::Float));
}

impl<T: Parameter> Parameter for Vec<T> {
    fn read(value: &Value) -> Option<Self> {
        value.as_array()?.iter().map(T::read).collect()
    }
}

/// `None` for a parameter that the step leaves out.
impl<T: Parameter> Parameter for Option<T> {
    fn read(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            _ => T::read(value).map(Some),
        }
    }
}

impl<T: Parameter, const N: usize> Parameter for [T; N] {
    fn read(value: &Value) -> Option<Self> {
        Vec::read(value)?.try_into().ok()
    }
}

impl Step {
    pub fn op(&self) -> &str {
        self.0["op"].as_str().unwrap_or("")
    }

    pub fn fails(&self) -> bool {
        self.0["fails"] == true
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some()
    }

    pub fn get<T: Parameter>(&self, name: &str) -> Result<T, String> {
        T::read(&self.0[name]).ok_or_else(|| format!("parameter `{name}` is missing or malformed"))
    }

    /// The parameter `dtype`, where `float` stands for the dtype of this play.
    pub fn dtype(&self, float: DType) -> Result<DType, String> {
        match self.get::<String>("dtype")?.as_str() {
            "float" => Ok(float),
            name => DType::ALL
                .iter()
                .copied()
                .find(|dtype| dtype.name() == name)
                .ok_or(format!("no dtype {name}")),
        }
    }
}
