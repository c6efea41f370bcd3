//! Aligned columns.

use std::io::{self, Write};

use crate::text::printable;

/// A longer cell pushes the rest of its own row along, and leaves the others as they are.
const WIDEST_COLUMN: usize = 40;

/// A column's heading, and the side that its cells keep to.
#[derive(Clone, Copy)]
pub enum Column {
    Left(&'static str),
    Right(&'static str),
}

/// Prints rows under their headings. Names belong in the last column, since converters make long ones.
pub fn print<const N: usize>(
    out: &mut dyn Write,
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut lines = vec![columns.map(|(Column::Left(it) | Column::Right(it))| it.to_string())];
    lines.extend(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    let widths: [usize; N] = std::array::from_fn(|place| {
        let lengths = lines.iter().map(|cells| cells[place].chars().count());
        lengths.max().unwrap_or(0).min(WIDEST_COLUMN)
    });
    for cells in &lines {
        let mut line = String::new();
        for ((cell, column), width) in cells.iter().zip(columns).zip(widths) {
            line += &match column {
                Column::Left(_) => format!("{cell:<width$}  "),
                Column::Right(_) => format!("{cell:>width$}  "),
            };
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
