//! The members of [`Lane`]: reductions, softmax, normalisations and losses.

use demitasse_core::DType;
use demitasse_core::device::{Lane, LaneParams};
use demitasse_core::pattern::MAX_AXES;

use super::nest::{Nest, axes, index};
use super::step::{Lowered, Lowering, plus, sum};
use crate::emit::text::{float, put};

/// The work on one lane, as it is being written. In a formula, `$0` to `$3` stand for the inputs.
struct OneLane<'a, 'b> {
    of: &'a mut Lowering<'b>,
    outer: &'a Nest,
    inner: &'a Nest,
    wide: DType,
    text: String,
}

impl OneLane<'_, '_> {
    /// A formula within the loops over the lane, or else at its first element.
    fn expand(&mut self, formula: &str, is_within: bool) -> String {
        let (nests, mut text) = ([self.outer, self.inner], formula.to_owned());
        for input in 0..self.of.output() {
            let name = format!("${input}");
            if text.contains(&name) {
                let offset = index(&nests[..1 + usize::from(is_within)], input);
                text = text.replace(&name, &self.of.load(input, &offset));
            }
        }
        text
    }

    fn once(&mut self, statement: &str) {
        let statement = self.expand(statement, false);
        put!(self.text, "{statement}");
    }

    fn each(&mut self, statement: &str) {
        let statement = self.expand(statement, true);
        self.text += &self.inner.around(&statement);
    }

    fn sum(&mut self, name: &str, term: &str) {
        let term = self.expand(term, true);
        self.text += &sum(name, self.wide, self.inner, &term);
    }

    /// Writes the lane's one result.
    fn reduce(&mut self, formula: &str) -> Lowered<()> {
        let store = self.store(formula, None, &[self.outer])?;
        self.once(&store);
        Ok(())
    }

    /// Writes each element. A gradient has an addend after its `inputs` if the task has one more.
    fn write(&mut self, formula: &str, inputs: Option<usize>) -> Lowered<()> {
        let store = self.store(formula, inputs, &[self.outer, self.inner])?;
        self.each(&store);
        Ok(())
    }

    fn store(&mut self, formula: &str, inputs: Option<usize>, nests: &[&Nest]) -> Lowered {
        let output = self.of.output();
        let value = match inputs.filter(|&inputs| inputs < output) {
            Some(addend) => format!(
                "{formula} + {}",
                self.of.load(addend, &index(nests, addend))
            ),
            None => formula.into(),
        };
        self.of.store(&index(nests, output), &value)
    }

    /// Declares `most`. It may pass over NaN, which the sum of exponentials then meets.
    fn greatest(&mut self) {
        self.once("let mut most = $0;");
        self.each("most = if $0 > most { $0 } else { most };");
    }

    /// Declares `most`, and `total`, the sum of the exponentials below it.
    fn exponentials(&mut self) {
        self.greatest();
        self.sum("total", "math::exp($0 - most)");
    }

    /// The formula of the softmax. The exponentials wait in the output, unless that holds an addend
    /// after the `inputs`.
    fn softmax(&mut self, inputs: usize) -> Lowered {
        let output = self.of.output();
        if inputs < output {
            self.exponentials();
            return Ok("math::exp($0 - most) / total".into());
        }
        self.greatest();
        let at = index(&[self.outer, self.inner], output);
        let store = self.of.store(&at, "power")?;
        self.sum(
            "total",
            &format!("{{\nlet power = math::exp($0 - most);\n{store}power\n}}"),
        );
        Ok(format!("{} / total", self.of.load(output, &at)))
    }

    /// Declares `mean` and `squares`. Sums start from the first element, so that they do not cancel.
    fn moments(&mut self, len: &str) {
        self.once("let first = $0;");
        self.sum("above", "($0 - first)");
        self.once(&format!("let mean = first + above / {len};"));
        self.sum("squares", "($0 - mean) * ($0 - mean)");
    }
}

impl Lowering<'_> {
    pub fn lane(&mut self, member: Lane) -> Lowered {
        let params = LaneParams::of(&self.task.params);
        let part = |is_inner: bool| {
            let axes = axes(self.patterns()).into_iter().zip((0..MAX_AXES).rev());
            axes.filter(move |(_, raxis)| (params.raxes >> raxis & 1 == 1) == is_inner)
                .map(|it| it.0)
        };
        let (outer, inner) = (&Nest::new('i', part(false)), &Nest::new('k', part(true)));
        let wide = self.dtype(0).wide();
        let mut lane = OneLane {
            of: self,
            outer,
            inner,
            wide,
            text: String::new(),
        };
        match member {
            Lane::Count | Lane::Max | Lane::Min | Lane::Any | Lane::All => lane.fold(member)?,
            Lane::ArgMax | Lane::ArgMin => lane.find_extreme(member)?,
            Lane::CumSum => lane.accumulate()?,
            _ if wide != DType::F32 => return lane.of.lacks(wide),
            Lane::CrossEntropy => return lane.cross_entropy(),
            _ => lane.of_floats(member, params.scalar)?,
        }
        Ok(outer.around(&lane.text))
    }
}

impl OneLane<'_, '_> {
    /// The place on a lane of one axis.
    fn position(&self) -> &'static str {
        if self.inner.loops.is_empty() {
            "0"
        } else {
            "k0"
        }
    }

    fn fold(&mut self, member: Lane) -> Lowered<()> {
        let wide = self.wide;
        let (start, next) = match member {
            Lane::Count => ("0_i32", "held.wrapping_add($0)".into()),
            Lane::Max => ("$0", format!("numbers::of_{wide}::maximum(held, $0)")),
            Lane::Min => ("$0", format!("numbers::of_{wide}::minimum(held, $0)")),
            Lane::Any => ("0", format!("held | i32::from($0 != 0 as {wide})")),
            _ => ("1", format!("held & i32::from($0 != 0 as {wide})")),
        };
        self.once(&format!("let mut held = {start};"));
        self.each(&format!("held = {next};"));
        self.reduce("held")
    }

    fn find_extreme(&mut self, member: Lane) -> Lowered<()> {
        let (order, position) = (
            if member == Lane::ArgMax { ">" } else { "<" },
            self.position(),
        );
        let or_nan = if self.wide.is_float() {
            " || ($0.is_nan() && !best.is_nan())"
        } else {
            ""
        };
        self.once("let (mut best, mut place) = ($0, 0);");
        self.each(&format!(
            "if $0 {order} best{or_nan} {{\n(best, place) = ($0, {position} as i32);\n}}"
        ));
        self.reduce("place")
    }

    fn accumulate(&mut self) -> Lowered<()> {
        let wide = self.wide;
        if !wide.is_float() {
            self.once(&format!("let mut total = 0_{wide};"));
            return self.write(
                &format!("{{ total = {}; total }}", plus("total", "$0", wide)),
                None,
            );
        }
        self.once(&format!(
            "let mut sum = numbers::of_{wide}::LongSum::default();"
        ));
        self.write("{ sum.add($0); sum.total() }", None)
    }

    fn cross_entropy(mut self) -> Lowered {
        let (classes, lanes) = (self.inner.iterations(), self.outer.iterations());
        self.once(&format!(
            "if !(0..{classes}_i64).contains(&i64::from($1)) {{\nreturn Err(Failure::Index);\n}}"
        ));
        self.exponentials();
        let stride = self
            .inner
            .loops
            .first()
            .map_or(0, |classes| classes.strides[0]);
        let at_label = format!("{} + $1 as isize * {stride}", index(&[self.outer], 0));
        let score = self.of.load(0, &at_label);
        self.once(&format!("loss.add(math::ln(total) - ({score} - most));"));
        let store = self.of.store("0", &format!("loss.total() / {lanes}.0"))?;
        let lanes = self.outer.around(&self.text);
        Ok(format!(
            "let mut loss = numbers::of_f32::LongSum::default();\n{lanes}{store}"
        ))
    }

    fn of_floats(&mut self, member: Lane, scalar: f64) -> Lowered<()> {
        let (count, number) = (self.inner.iterations() as f64, |it| float(it, DType::F32));
        let n = number(count);
        let inverse = format!("1.0 / math::sqrt(squares / {n} + {})", number(scalar));
        let variance = format!("squares / {}", number((count - scalar).max(0.0)));
        match member {
            Lane::LogSumExp => {
                self.greatest();
                self.once("let most = if most.is_infinite() { 0.0 } else { most };");
                self.sum("total", "math::exp($0 - most)");
                self.reduce("most + math::ln(total)")
            }
            Lane::Mean | Lane::Var | Lane::Std | Lane::InverseStd => {
                self.moments(&n);
                self.reduce(&match member {
                    Lane::Mean => "mean".into(),
                    Lane::Var => variance,
                    Lane::Std => format!("math::sqrt({variance})"),
                    _ => inverse,
                })
            }
            Lane::Normalize => {
                self.moments(&n);
                self.once(&format!("let scale = {inverse};"));
                self.write("($0 - mean) * scale * $1", Some(2))
            }
            Lane::NormalizeGrad => {
                self.moments(&n);
                self.once(&format!("let scale = {inverse};"));
                self.sum("plain", "$1 * $2");
                self.sum("weighted", "$1 * $2 * ($0 - mean) * scale");
                self.once(&format!(
                    "let (plain, weighted) = (plain / {n}, weighted / {n});"
                ));
                self.write(
                    "scale * ($1 * $2 - plain - ($0 - mean) * scale * weighted)",
                    Some(3),
                )
            }
            Lane::NormalizeWeightGrad => {
                self.sum("total", "$1 * ($0 - $2) * $3");
                let store = self.store("total", Some(4), &[self.outer])?;
                self.once(&store);
                Ok(())
            }
            Lane::Softmax => {
                let share = self.softmax(1)?;
                self.write(&share, None)
            }
            Lane::LogSoftmax => {
                self.exponentials();
                self.once("let log = math::ln(total);");
                self.write("$0 - most - log", None)
            }
            Lane::SoftmaxGrad => {
                self.sum("total", "$0 * $1");
                self.write("$0 * ($1 - total)", Some(2))
            }
            Lane::LogSoftmaxGrad => {
                self.sum("total", "$1");
                self.write("$1 - math::exp($0) * total", Some(2))
            }
            Lane::CrossEntropyGrad => {
                let chance = self.softmax(3)?;
                self.once(&format!(
                    "let (label, share) = ($1 as isize, $2 / {}.0);",
                    self.outer.iterations()
                ));
                let target = format!("if {} == label {{ 1.0 }} else {{ 0.0 }}", self.position());
                self.write(&format!("({chance} - {target}) * share"), Some(3))
            }
            Lane::MseLoss | Lane::BceWithLogits => {
                self.sum(
                    "total",
                    match member {
                        Lane::MseLoss => "($0 - $1) * ($0 - $1)",
                        _ => "((1.0 - $1) * $0 - $0.min(0.0) + math::ln_1p(math::exp(-$0.abs())))",
                    },
                );
                self.reduce(&format!("total / {n}"))
            }
            Lane::MseLossGrad => self.write(&format!("($0 - $1) * (2.0 * $2 / {n})"), Some(3)),
            Lane::BceWithLogitsGrad => {
                self.write(&format!("(math::sigmoid($0) - $1) * ($2 / {n})"), Some(3))
            }
            _ => Err(self.of.task.name().into()),
        }
    }
}
