//! Sums, sums of products and matrix products: `α·Σa·b + β·c`.

use demitasse_core::DType;
use demitasse_core::device::{Kind, SumParams};
use demitasse_core::pattern::MAX_AXES;

use super::nest::{Loop, Nest, axes, index};
use super::step::{Lowered, Lowering, plus, sum, times};

/// The rows and the columns of a tile, whose sums stay in registers.
const TILE: usize = 4;

impl Lowering<'_> {
    pub fn sum_of_products(&mut self) -> Lowered {
        let output = self.output();
        let factors = if self.task.kind() == Kind::AddTo {
            1
        } else {
            2
        };
        let (mut kept, summed): (Vec<_>, Vec<_>) = self
            .sum_axes()
            .into_iter()
            .partition(|axis| axis.strides[output] != 0);
        kept.sort_by_key(|axis| std::cmp::Reverse(axis.strides[output].abs()));
        let (outer, inner) = (Nest::new('i', kept), Nest::new('k', summed));
        let wide = self.dtype(output).wide();
        if factors == 2 && self.dtype(0) == DType::F32 && inner.loops.len() == 1 {
            return Ok(self.tiles(outer, &inner.loops[0]));
        }
        let mut term = self.load(0, &index(&[&outer, &inner], 0));
        if factors == 2 {
            term = times(&term, &self.load(1, &index(&[&outer, &inner], 1)), wide);
        }
        if inner.loops.is_empty() {
            (0..output).for_each(|input| self.may_overwrite(input));
        }
        let finish = self.finish(factors, &outer)?;
        Ok(outer.around(&(sum("sum", wide, &inner, &term) + &finish)))
    }

    /// Those on which the output has no stride are summed.
    fn sum_axes(&self) -> Vec<Loop> {
        if self.task.kind() != Kind::MatMul {
            return axes(self.patterns());
        }
        let transposes = SumParams::of(&self.task.params).transposes();
        // Rows, columns and depth: the dim and the stride that each operand has on them.
        let matrix = |operand: usize| {
            let pattern = self.pattern(operand);
            let axis = |axis: usize| (pattern.padded_dims()[axis], pattern.padded_strides()[axis]);
            let mut pair = [axis(MAX_AXES - 2), axis(MAX_AXES - 1)];
            if transposes.get(operand) == Some(&true) {
                pair.reverse();
            }
            match operand {
                0 => [pair[0], (1, 0), pair[1]],
                1 => [(1, 0), pair[1], pair[0]],
                _ => [pair[0], pair[1], (1, 0)],
            }
        };
        let mut axes = axes(self.patterns());
        axes.splice(MAX_AXES - 2.., [Loop::ONCE; 3]);
        for operand in 0..=self.output() {
            for (axis, (dim, stride)) in axes[MAX_AXES - 2..].iter_mut().zip(matrix(operand)) {
                (axis.len, axis.strides[operand]) = (axis.len.max(dim), stride);
            }
        }
        axes
    }

    /// Scales `sum`, adds the addend and stores it.
    fn finish(&mut self, factors: usize, nest: &Nest) -> Lowered {
        let at = |operand| index(&[nest], operand);
        let (output, dtype) = (self.output(), self.dtype(self.output()));
        let mut value = times(&self.scalar(0, dtype), "sum", dtype.wide());
        if factors < output {
            let addend = self.load(factors, &at(factors));
            value = plus(
                &value,
                &times(&self.scalar(1, dtype), &addend, dtype.wide()),
                dtype.wide(),
            );
        }
        self.store(&at(output), &value)
    }

    /// A product of f32 along one axis, in tiles whose rows share `b` and whose columns share `a`.
    fn tiles(&mut self, outer: Nest, depth: &Loop) -> String {
        let mut batch = outer.loops;
        let [rows, columns] = [1, 0].map(|shared| {
            let places = (0..batch.len()).filter(|&place| batch[place].strides[shared] == 0);
            let longest = places.max_by_key(|&place| batch[place].len);
            longest.map_or(Loop::ONCE, |place| batch.remove(place))
        });
        let (batch, output) = (Nest::new('n', batch), self.output());
        let mut matrix = |operand: usize, down: &Loop, across: &Loop| {
            let (pointer, first) = (self.pointer(operand), index(&[&batch], operand));
            let (down, across) = (down.strides[operand], across.strides[operand]);
            format!("Rows({pointer}.offset({first}), {down}, {across})")
        };
        let (a, b) = (matrix(0, &rows, depth), matrix(1, &columns, depth));
        let (y, addend) = (matrix(output, &rows, &columns), matrix(2, &rows, &columns));
        let addend = match output {
            2 => "None".into(),
            _ => format!("Some(({addend}, {}))", self.scalar(1, DType::F32)),
        };
        let mut body = format!(
            "let product = Product {{
                a: {a}, b: {b}, depth: {}, alpha: {},
                addend: {addend},
                output: {y},
            }};\n",
            depth.len,
            self.scalar(0, DType::F32),
        );
        for (height, down, i) in tiling(rows.len, "i") {
            for (width, across, j) in tiling(columns.len, "j") {
                let tile = format!("tile::<{height}, {width}>(product, {i}, {j});\n");
                body += &repeated("i", down, repeated("j", across, tile));
            }
        }
        batch.around(&body)
    }
}

/// The sizes of tile that cover `len`, each with their number and with where one starts.
fn tiling(len: usize, counter: &str) -> impl Iterator<Item = (usize, usize, String)> {
    let (count, rest) = (len / TILE, len % TILE);
    let start = if count > 1 {
        format!("{counter} * {TILE}")
    } else {
        "0".into()
    };
    let parts = [(TILE, count, start), (rest, 1, (len - rest).to_string())];
    parts
        .into_iter()
        .filter(|(size, count, _)| size * count > 0)
}

fn repeated(counter: &str, count: usize, body: String) -> String {
    if count > 1 {
        format!("for {counter} in 0..{count} {{\n{body}}}\n")
    } else {
        body
    }
}
