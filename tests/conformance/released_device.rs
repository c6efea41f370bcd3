//! A device that knows the windows of version 0.1.0 and no others. The CUDA checker uses it too.

use demitasse::device::{Direction, Geometry, Kind, Outcome, Task, Window};
use demitasse::storage::AddressSpace;
use demitasse::{Device, Result};

/// Checks what that version promised of each window, declines later ones, and leaves the work to
/// another device.
pub struct Released<'a>(pub &'a dyn Device);

fn check_promises(window: Window, g: &Geometry) {
    for axis in 0..2 {
        let padded = g.input_size[axis] + 2 * g.padding[axis];
        let reach = (g.kernel[axis] - 1) * g.dilation[axis] + 1;
        let fitting = (padded - reach) / g.stride[axis] + 1;
        assert_eq!(g.output_size[axis], fitting, "{window:?} of {g:?}");
    }
    if !matches!(
        window,
        Window::Conv | Window::ConvInputGrad | Window::ConvWeightGrad
    ) {
        assert_eq!([g.padding, g.dilation], [[0; 2], [1; 2]], "{window:?}");
    }
}

// SAFETY: every call goes to the one device, or is declined.
unsafe impl Device for Released<'_> {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        match (task.kind(), Geometry::of(task)) {
            (Kind::Window(window), Some(geometry)) => check_promises(window, &geometry),
            (Kind::PaddedWindow(_), None) => return Ok(Outcome::Declined),
            (kind, geometry) => assert_eq!(geometry, None, "{kind:?}"),
        }
        if task.kind() == Kind::Window(Window::ConvInputGrad) {
            let output = task.output();
            assert!(output.dtype().is_float());
            if let Some(addend) = task.inputs().get(2) {
                assert_eq!(addend.address::<u8>(), output.address());
                assert_eq!(addend.pattern(), output.pattern());
            }
        }
        self.0.run(task)
    }

    fn address_space(&self) -> AddressSpace {
        self.0.address_space()
    }

    fn alignment(&self, bytes: usize) -> usize {
        self.0.alignment(bytes)
    }

    unsafe fn transfer(
        &self,
        direction: Direction,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result {
        // SAFETY: the contracts are the same.
        unsafe { self.0.transfer(direction, from, to, bytes) }
    }

    fn synchronize(&self) -> Result {
        self.0.synchronize()
    }
}
