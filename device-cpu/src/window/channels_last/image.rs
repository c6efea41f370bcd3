//! An operand with its channels last.

use crate::microkernel::Rows;

/// A batch of maps, as a matrix with a row for each position and a column for each channel.
#[derive(Clone, Copy)]
pub(super) struct Image {
    pub positions: Rows<f32>,
    pub size: [usize; 2],
}

impl Image {
    /// The elements from one position to the next.
    pub fn pitch(&self) -> usize {
        self.positions.stride as usize
    }

    /// The number of a position.
    pub fn place(&self, sample: usize, row: usize, column: usize) -> usize {
        (sample * self.size[0] + row) * self.size[1] + column
    }

    /// The part from a position on.
    pub fn at(&self, sample: usize, row: usize, column: usize) -> Rows<f32> {
        self.positions.at(self.place(sample, row, column), 0)
    }
}
