//! A test double for the driver, which runs the kernels' own source on the host. It refuses what
//! CUDA and cuBLAS document as invalid.

mod build;

use std::alloc::{Layout, alloc, dealloc};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::rc::Rc;

use demitasse::{DType, Error, Result, error};
use demitasse_cuda::Cuda;
use demitasse_cuda::seam::{
    ALIGNMENT, Args, Built, Driver, Family, Function, Gemm, Kernel, Limits, Program, Step,
    dtype_code,
};

/// The size of the largest block.
pub const CAPACITY: usize = 1 << 30;

/// What the device did, and what is to go wrong.
#[derive(Default)]
pub struct Log {
    pub blocks: RefCell<HashMap<u64, Layout>>,
    pub kernels: RefCell<Vec<Kernel>>,
    pub launches: Cell<usize>,
    pub gemms: RefCell<Vec<Gemm>>,
    /// Those that have been destroyed are `None`. What a graph runs is not among the launches and the gemms.
    pub graphs: RefCell<Vec<Option<Vec<Step>>>>,
    pub graph_builds: Cell<usize>,
    pub graph_launches: Cell<usize>,
    pub waits: Cell<usize>,
    pub fails_to_launch: Cell<bool>,
    pub fails_to_compile: Cell<bool>,
}

/// How an emulated GPU behaves.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub limits: Limits,
    pub is_backwards: bool,
}

impl Model {
    /// With one multiprocessor, grids stride. Even its smallest products go to cuBLAS.
    pub const SMALL: Self = Self {
        limits: Limits {
            small_product: 0,
            ..Limits::of(1)
        },
        is_backwards: false,
    };
    /// It has the multiprocessors of an H100, and treats every tensor as a large one.
    pub const BIG: Self = Self {
        limits: Limits {
            processors: 132,
            small_index: 0,
            spare_elements: 100,
            products: 2,
            small_product: 0,
        },
        is_backwards: true,
    };
    /// It has all the limits of an H100.
    pub const REAL: Self = Self {
        limits: Limits::of(132),
        is_backwards: false,
    };

    pub fn open(self) -> Result<(Cuda, Rc<Log>)> {
        let log = Rc::<Log>::default();
        let emulator = Emulator {
            model: self,
            log: log.clone(),
        };
        Ok((Cuda::with_driver(Box::new(emulator))?, log))
    }
}

struct Emulator {
    model: Model,
    log: Rc<Log>,
}

#[repr(C)]
struct Matrix {
    address: u64,
    dtype: i64,
    down: i64,
    across: i64,
}

// SAFETY: every call takes effect at once, on blocks of the heap.
unsafe impl Driver for Emulator {
    fn name(&self) -> &str {
        "emulator"
    }

    fn limits(&self) -> Limits {
        self.model.limits
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        if bytes > CAPACITY {
            return Err(Error::out_of_memory(bytes, None));
        }
        let layout = Layout::from_size_align(bytes, ALIGNMENT).unwrap();
        // SAFETY: the device never asks for 0 bytes. As a float, a block starts as NaN.
        let address = unsafe {
            let block = alloc(layout);
            assert!(!block.is_null());
            block.write_bytes(0xff, bytes);
            block.expose_provenance() as u64
        };
        self.log.blocks.borrow_mut().insert(address, layout);
        Ok(address)
    }

    unsafe fn release(&self, block: u64, bytes: usize) {
        let layout = self.log.blocks.borrow_mut().remove(&block);
        assert_eq!(layout.map(|layout| layout.size()), Some(bytes));
        // SAFETY: the block was allocated with this layout.
        unsafe { dealloc(pointer(block as usize), layout.expect("a live block")) }
    }

    fn trim(&self) -> Result {
        self.synchronize()
    }

    unsafe fn upload(&self, from: *const u8, to: u64, bytes: usize) -> Result {
        // SAFETY: the caller's promise.
        unsafe { from.copy_to(pointer(to as usize), bytes) };
        Ok(())
    }

    unsafe fn download(&self, from: u64, to: *mut u8, bytes: usize) -> Result {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from(pointer(from as usize), bytes) };
        self.synchronize()
    }

    fn synchronize(&self) -> Result {
        self.log.waits.update(|waits| waits + 1);
        Ok(())
    }

    fn load(&self, kernel: &Kernel) -> Result<Function> {
        if self.log.fails_to_compile.get() {
            return Err(error!(Device, "the compiler was told to fail"));
        }
        let mut kernels = self.log.kernels.borrow_mut();
        kernels.push(*kernel);
        Ok(Function(kernels.len() - 1))
    }

    unsafe fn launch(&self, function: Function, grid: [u32; 2], args: &Args) -> Result {
        if self.log.fails_to_launch.get() {
            return Err(error!(Device, "the launch was told to fail"));
        }
        let [x, y] = grid;
        assert!(
            (1..1 << 31).contains(&x) && (1..1 << 16).contains(&y),
            "{grid:?}"
        );
        self.log.launches.update(|launches| launches + 1);
        let kernel = self.log.kernels.borrow()[function.0];
        type Launch = unsafe extern "C" fn(&[i32; 5], &[u32; 2], &Args, bool) -> bool;
        // SAFETY: the caller's promise, and `entry.h` has this signature.
        let ended = unsafe {
            let launch: Launch = build::function(kernel.program, b"launch");
            launch(&kernel.settings, &grid, args, self.model.is_backwards)
        };
        assert!(
            ended,
            "{kernel:?} trapped, or its threads parted at a barrier"
        );
        Ok(())
    }

    unsafe fn gemm(&self, gemm: &Gemm) -> Result {
        let ([m, n, k], [a, b, c]) = (gemm.sizes, gemm.matrices);
        let (from, to) = (a.start.dtype, c.start.dtype);
        assert!(from.is_float() && from == b.start.dtype, "{gemm:?}");
        assert!(
            to == from || (to == DType::F32 && from.size() == 2),
            "{gemm:?}"
        );
        assert!(
            m.min(n).min(k).min(gemm.count) > 0 && !c.is_transposed,
            "{gemm:?}"
        );
        assert!(
            gemm.scales[0] != 0.0 && (gemm.count == 1 || c.stride != 0),
            "{gemm:?}"
        );
        for (each, sides) in [(a, [m, k]), (b, [k, n]), (c, [m, n])] {
            let rows = sides[usize::from(each.is_transposed)];
            assert!(each.leading >= rows && each.stride >= 0, "{gemm:?}");
        }
        self.log.gemms.borrow_mut().push(*gemm);
        let (family, wide) = (Family::Index, DType::F64);
        type Multiply = unsafe extern "C" fn(&[i32; 3], &[Matrix; 3], &[f64; 2]);
        for product in 0..i64::from(gemm.count) {
            let matrices = gemm.matrices.map(|each| {
                let (start, leading) = (each.start, each.leading.into());
                let (down, across) = if each.is_transposed {
                    (leading, 1)
                } else {
                    (1, leading)
                };
                Matrix {
                    address: start.address
                        + (product * each.stride) as u64 * start.dtype.size() as u64,
                    dtype: dtype_code(Some(start.dtype)).into(),
                    down,
                    across,
                }
            });
            // SAFETY: the caller's promise, and `entry.h` has this signature.
            unsafe {
                let multiply: Multiply = build::function(Program { family, wide }, b"gemm");
                multiply(&gemm.sizes, &matrices, &gemm.scales);
            }
        }
        Ok(())
    }

    unsafe fn build_graph(&self, steps: &[&Step]) -> Result<Built> {
        self.log.graph_builds.update(|builds| builds + 1);
        let mut graphs = self.log.graphs.borrow_mut();
        graphs.push(Some(steps.iter().copied().cloned().collect()));
        Ok(Built(graphs.len() - 1))
    }

    unsafe fn set_graph_kernel(
        &self,
        graph: Built,
        place: usize,
        function: Function,
        grid: [u32; 2],
        args: &Args,
    ) -> Result {
        let mut graphs = self.log.graphs.borrow_mut();
        let step = &mut graphs[graph.0].as_mut().expect("a live graph")[place];
        assert!(matches!(step, Step::Kernel(old, ..) if old.0 == function.0));
        *step = Step::Kernel(function, grid, Box::new(*args));
        Ok(())
    }

    unsafe fn launch_graph(&self, graph: Built) -> Result {
        self.log.graph_launches.update(|launches| launches + 1);
        let (graphs, launches, gemms) = (
            self.log.graphs.borrow(),
            self.log.launches.get(),
            self.log.gemms.take(),
        );
        let steps = graphs[graph.0].as_ref().expect("a live graph");
        // SAFETY: the caller's promise.
        let outcome = steps
            .iter()
            .try_for_each(|step| unsafe { self.queue(step) });
        self.log.launches.set(launches);
        self.log.gemms.replace(gemms);
        outcome
    }

    unsafe fn destroy_graph(&self, graph: Built) {
        assert!(self.log.graphs.borrow_mut()[graph.0].take().is_some());
    }
}
