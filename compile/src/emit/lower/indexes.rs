//! Gathers, scatters, sorts and checks.

use demitasse_core::device::{Index, Lookup, Sorting};
use demitasse_core::pattern::MAX_AXES;

use super::nest::{Nest, axes, index};
use super::step::{Lowered, Lowering, plus};
use crate::emit::text::put;

impl Lowering<'_> {
    pub fn check(&mut self) -> String {
        format!(
            "if {} != 0 {{\nreturn Err(Failure::Check);\n}}",
            self.load(0, "0")
        )
    }

    pub fn look_up(&mut self, member: Index) -> Lowered {
        let read = |lookup: Lookup<'_>| (lookup.axis, lookup.dim, lookup.stride, lookup.has_addend);
        let lookup = self
            .task
            .inspect(self.code, |task| Lookup::of(task).map(read));
        let (axis, dim, stride, has_addend) = lookup.ok_or(self.task.name())?;
        let (output, wide) = (self.output(), self.dtype(0).wide());
        let (values, table) = if member == Index::Gather {
            (output, 0)
        } else {
            (0, output)
        };

        // All indexes are checked before anything is written.
        let each_index = Nest::new('i', axes([self.pattern(1)]));
        let place = self.load(1, &index(&[&each_index], 0));
        let check = format!(
            "if !(0..{dim}_i64).contains(&i64::from({place})) {{\nreturn Err(Failure::Index);\n}}"
        );
        let mut text = each_index.around(&check);
        if table == output && !has_addend {
            let all = Nest::new('i', axes([self.pattern(table)]));
            text += &all.around(&self.store(&index(&[&all], 0), &format!("0 as {wide}"))?);
        }

        let mut axes = axes([values, 1, table].map(|operand| self.pattern(operand)));
        (axes[axis].len, axes[axis].strides[2]) = (self.pattern(values).padded_dims()[axis], 0);
        let (nest, mut body) = (Nest::new('i', axes), String::new());
        let [at_value, at_index, at_table] = [0, 1, 2].map(|operand| index(&[&nest], operand));
        put!(
            body,
            "let partner = {at_table} + {} as isize * {stride};",
            self.load(1, &at_index)
        );
        body += &if member == Index::Gather {
            let (from, to) = (self.pointer(0), self.pointer(output));
            format!("{to}.offset({at_value}).write({from}.offset(partner).read());")
        } else {
            let (held, value) = (self.load(table, "partner"), self.load(values, &at_value));
            match member {
                Index::ScatterAdd => self.store("partner", &plus(&held, &value, wide))?,
                Index::ScatterMax => self.store("partner", &format!("{held}.max({value})"))?,
                _ => return Err(self.task.name().into()),
            }
        };
        Ok(text + &nest.around(&body))
    }

    pub fn sort(&mut self) -> Lowered {
        let sorting = self
            .task
            .inspect(self.code, Sorting::of)
            .ok_or(self.task.name())?;
        let Sorting {
            len,
            stride,
            count,
            is_descending,
            ..
        } = sorting;
        let lanes = Nest::new('i', axes(self.patterns()).into_iter().take(MAX_AXES - 1));
        let key = self.load(
            0,
            &format!("{} + place as isize * {stride}", index(&[&lanes], 0)),
        );
        let places = format!(
            "slice_mut({}.offset({}), {count})",
            self.pointer(1),
            index(&[&lanes], 1)
        );
        Ok(lanes.around(&format!(
            "numbers::sort({places}, {len}, {is_descending}, |place| {key});"
        )))
    }
}
