//! One thread's product of two matrices of limited depth: packing them, and covering the result
//! with tiles.

use crate::matrix::Matrix;
use crate::microkernel::tile::{SHORT, TALL, Tiles};
use crate::microkernel::{MicroKernels, Rows, Shape, prefetch};
use crate::split::Split;
use crate::vector::Float;

/// The most products that are summed in a register. A strip of `a` this deep stays in the
/// first-level cache while the panels of `b` stream past it.
pub(crate) const DEPTH: usize = 256;

/// The most bytes of packed `b`, which stay in the second-level cache.
pub(crate) const PACKED_B_BYTES: usize = 256 << 10;

/// The rows of `a` that are packed at a time.
pub(super) const PACKED_ROWS: usize = 4 * TALL;

/// Rows that span no more than this are read where they are.
const NEAR_BYTES: usize = 32 << 10;

/// The packed `b` of a product that has no scratch: at least one vector at full depth.
pub(crate) const STACK_BYTES: usize = 16 << 10;

/// `c = α·a·b + β·addend`, where `c` has `shape` and the addend may be `c` itself.
#[derive(Clone, Copy)]
pub(crate) struct Gemm<T> {
    pub(crate) a: Matrix,
    pub(crate) b: Matrix,
    pub(crate) c: Rows<T>,
    pub(crate) shape: Shape,
    pub(crate) depth: usize,
    pub(crate) alpha: T,
    pub(crate) addend: Option<(T, Rows<T>)>,
}

impl<T: Float> Gemm<T> {
    /// Sets `c` to `a·b` if `overwrite`, and otherwise adds that to it.
    pub(crate) fn term(
        a: Matrix,
        b: Matrix,
        c: Rows<T>,
        shape: Shape,
        depth: usize,
        overwrite: bool,
    ) -> Self {
        Self {
            a,
            b,
            c,
            shape,
            depth,
            alpha: T::ONE,
            addend: (!overwrite).then_some((T::ONE, c)),
        }
    }

    #[inline]
    pub(super) fn part(&self, row: usize, column: usize, shape: Shape) -> Self {
        let addend = self
            .addend
            .map(|(beta, addend)| (beta, addend.at(row, column)));
        Self {
            a: self.a.at(row, 0),
            b: self.b.at(0, column),
            c: self.c.at(row, column),
            shape,
            addend,
            ..*self
        }
    }
}

/// The room, in elements, for the operands that a product packs. It packs those that have any.
#[derive(Clone, Copy, Default)]
pub(crate) struct Packing {
    pub(crate) a: usize,
    pub(crate) b: usize,
    /// The elements from panel to panel of a `b` that is packed already.
    pub(crate) panel_stride: Option<usize>,
}

impl Packing {
    /// What suits products of up to this size.
    pub(crate) fn best<T: Float>(
        kernels: &MicroKernels<T>,
        a: Matrix,
        b: Matrix,
        shape: Shape,
        depth: usize,
    ) -> Self {
        let near = |stride: isize| {
            stride.unsigned_abs().saturating_mul(depth) <= NEAR_BYTES / size_of::<T>()
        };
        // A strip that meets only a panel or two is not worth copying.
        let a_stays =
            a.dtype == T::DTYPE && (near(a.strides[1]) || shape.columns <= kernels.tile_width);
        let b_stays =
            b.as_dense::<T>(Shape::new(depth, shape.columns)).is_some() && near(b.strides[0]);
        let panels = shape
            .columns
            .next_multiple_of(kernels.tile_width)
            .saturating_mul(depth);
        Self {
            a: if a_stays { 0 } else { PACKED_ROWS * depth },
            b: if b_stays {
                0
            } else {
                panels.min(PACKED_B_BYTES / size_of::<T>())
            },
            panel_stride: None,
        }
    }

    pub(crate) fn elements(self) -> usize {
        self.a + self.b
    }
}

impl<T: Float> MicroKernels<T> {
    /// Computes a product, in `scratch` if there is any. How it packs changes no result.
    ///
    /// # Safety
    ///
    /// The product's operands are valid, and its depth is at most [`DEPTH`]. `packing` was made for
    /// them. `scratch` has room for it; without scratch, `a` holds `T`.
    #[inline]
    pub(crate) unsafe fn multiply(
        &self,
        gemm: &Gemm<T>,
        packing: Packing,
        scratch: Option<*mut T>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match scratch {
                Some(scratch) => self.multiply_in(gemm, packing, scratch),
                None if packing.b == 0 => {
                    self.run_tiles(gemm, packing.panel_stride.unwrap_or(self.tile_width))
                }
                None => self.multiply_on_stack(gemm),
            }
        }
    }

    #[inline(never)]
    unsafe fn multiply_on_stack(&self, gemm: &Gemm<T>) {
        stack_buffer!(buffer: T, STACK_BYTES);
        // SAFETY: the caller's promise, and that is the buffer's size.
        unsafe {
            self.multiply_in(
                gemm,
                Packing {
                    b: STACK_BYTES / size_of::<T>(),
                    ..Packing::default()
                },
                buffer,
            )
        }
    }

    unsafe fn multiply_in(&self, gemm: &Gemm<T>, packing: Packing, scratch: *mut T) {
        let Gemm { shape, depth, .. } = *gemm;
        let fit = if packing.b == 0 {
            shape.columns.next_multiple_of(self.tile_width)
        } else {
            packing.b / depth
        };
        let panel = self.tile_width.min(fit - fit % self.lanes);
        let rows = Split::by(
            shape.rows,
            if packing.a == 0 {
                shape.rows
            } else {
                PACKED_ROWS
            },
        );
        // SAFETY: the caller's promise. The packed columns fit their room in whole panels, and the
        // packed rows fit theirs after it.
        unsafe {
            for columns in Split::within(shape.columns, fit - fit % panel, panel).parts() {
                let mut gemm = gemm.part(0, columns.start, Shape::new(shape.rows, columns.len()));
                let mut panel_stride = packing.panel_stride.unwrap_or(self.tile_width);
                if packing.b > 0 {
                    self.pack_panels(scratch, gemm.b, Shape::new(depth, columns.len()), panel);
                    (gemm.b, panel_stride) = (Matrix::dense(scratch, panel), panel * depth);
                }
                for rows in rows.parts() {
                    let mut gemm = gemm.part(rows.start, 0, Shape::new(rows.len(), columns.len()));
                    if packing.a > 0 {
                        gemm.a = self
                            .stage(
                                gemm.a,
                                Shape::new(rows.len(), depth),
                                scratch.add(packing.b),
                            )
                            .into();
                    }
                    self.run_tiles(&gemm, panel_stride);
                }
            }
        }
    }

    pub(super) unsafe fn pack_panels(&self, to: *mut T, from: Matrix, shape: Shape, panel: usize) {
        // SAFETY: the caller promises `from`, and room for whole panels.
        unsafe {
            if panel == self.tile_width
                && let Some(from) = from.as_dense(shape)
            {
                return (self.pack)(to, from, shape);
            }
            for columns in Split::by(shape.columns, panel).parts() {
                let to = Matrix::dense(to.add(columns.start * shape.rows), panel);
                let (from, shape) = (
                    from.at(0, columns.start),
                    Shape::new(shape.rows, columns.len()),
                );
                match from.dtype != T::DTYPE && from.is_transposed() {
                    true => self.widen_and_transpose(to, from, shape),
                    false => self.copy(to, from, shape),
                }
            }
        }
    }

    /// Packs a few columns at a time, since only vectors of `T` can be transposed in registers.
    #[inline(never)]
    unsafe fn widen_and_transpose(&self, to: Matrix, from: Matrix, shape: Shape) {
        const COLUMNS: usize = 8;
        stack_buffer!(buffer: T, COLUMNS * DEPTH * size_of::<f32>());
        for columns in Split::by(shape.columns, COLUMNS).parts() {
            let (from, piece) = (
                from.at(0, columns.start),
                Shape::new(shape.rows, columns.len()),
            );
            for next in COLUMNS..2 * COLUMNS {
                prefetch(from.at(0, next).start, shape.rows * from.dtype.size(), 0);
            }
            // SAFETY: the caller promises both matrices, and at most `DEPTH` rows. Only f32 is widened to.
            unsafe {
                let wide = Matrix::from(self.stage(from.transposed(), piece.transposed(), buffer));
                self.copy(to.at(0, columns.start), wide.transposed(), piece);
            }
        }
    }

    /// Covers a product with tiles. The panels of its `b` start `panel_stride` elements apart.
    ///
    /// # Safety
    ///
    /// The operands are valid and hold `T`, and the rows of a panel are dense.
    pub(crate) unsafe fn run_tiles(&self, gemm: &Gemm<T>, panel_stride: usize) {
        let Shape { rows, columns } = gemm.shape;
        // Two short strips beat a tall one and a nearly empty one.
        let (tall, short) = if rows > TALL && matches!(rows % TALL, 1 | 2) {
            (rows / TALL - 1, 1)
        } else {
            (rows / TALL, 0)
        };
        let last = rows - tall * TALL - short * SHORT;
        let (whole, ragged) = (
            columns >> self.tile_width.ilog2(),
            columns & (self.tile_width - 1),
        );

        let mut top = 0;
        for (strips, height) in [(tall, TALL), (short, SHORT), (1, last)] {
            let kernels = if height > SHORT {
                &self.tall_tiles
            } else {
                &self.short_tiles
            };
            let vectors = (ragged + self.lanes - 1) >> self.lanes.ilog2();
            for (first, panels, width, kernel) in [
                (0, whole, self.tile_width, kernels[0]),
                (whole, 1, ragged, kernels[vectors]),
            ] {
                if strips * height == 0 || panels * width == 0 {
                    continue;
                }
                let left = first * self.tile_width;
                let grid = Tiles {
                    a: gemm
                        .a
                        .start
                        .cast::<T>()
                        .wrapping_offset(top as isize * gemm.a.strides[0]),
                    a_strides: gemm.a.strides,
                    b: gemm.b.start.cast::<T>().wrapping_add(first * panel_stride),
                    b_strides: [gemm.b.strides[0], panel_stride as isize],
                    c: gemm.c.at(top, left),
                    alpha: gemm.alpha,
                    addend: gemm
                        .addend
                        .map(|(beta, addend)| (beta, addend.at(top, left))),
                    depth: gemm.depth,
                    strips,
                    panels,
                    height,
                    width,
                };
                // SAFETY: the grid lies within the product, and the micro-kernel is the one for its
                // tiles.
                unsafe { kernel(&grid) }
            }
            top += strips * height;
        }
    }
}
