//! A CUDA graph, made by capturing what is queued on the stream.

use std::ptr::{null, null_mut};
use std::rc::Rc;

use demitasse_core::{Result, error};

use super::driver::{Handle, KernelNode};
use super::stream::Stream;
use crate::kernel::BLOCK;
use crate::seam::{Args, Function, Step};

/// `CU_STREAM_CAPTURE_MODE_RELAXED`, in which cuBLAS may load kernels and other threads may allocate.
const RELAXED: u32 = 2;
const BUILD: &str = "build a graph";

pub(super) struct Graph {
    stream: Rc<Stream>,
    /// It is kept because its nodes name those of `executable`.
    template: Handle,
    executable: Handle,
    /// For each step that is a kernel of ours, its node.
    nodes: Vec<Handle>,
}

impl Graph {
    /// `queue` queues a step on the stream.
    pub fn build(
        stream: &Rc<Stream>,
        steps: &[&Step],
        queue: impl Fn(&Step) -> Result,
    ) -> Result<Self> {
        let (api, _current) = (stream.api, stream.enter()?);
        let mut graph = Self {
            stream: stream.clone(),
            template: null_mut(),
            executable: null_mut(),
            nodes: Vec::new(),
        };
        let add = |step: &&Step| match (queue(step)?, step) {
            ((), Step::Kernel(..)) => last_node(stream),
            ((), Step::Gemm(_)) => Ok(null_mut()),
        };
        // SAFETY: the stream is live, and each call writes one handle. The capture ends even if a step
        // has failed, or the stream could not be used again.
        unsafe {
            api.check(BUILD, (api.cuStreamBeginCapture_v2)(stream.raw, RELAXED))?;
            let nodes: Result<_> = steps.iter().map(add).collect();
            let ended = (api.cuStreamEndCapture)(stream.raw, &mut graph.template);
            graph.nodes = nodes?;
            api.check(BUILD, ended)?;
            api.check(
                BUILD,
                (api.cuGraphInstantiateWithFlags)(&mut graph.executable, graph.template, 0),
            )?;
        }
        Ok(graph)
    }

    /// # Safety
    ///
    /// The step at `place` is a launch of this function.
    pub unsafe fn set_kernel(
        &self,
        place: usize,
        function: Function,
        [x, y]: [u32; 2],
        args: &Args,
    ) -> Result {
        let (api, _current) = (self.stream.api, self.stream.enter()?);
        let mut parameters = [(&raw const *args).cast_mut().cast()];
        let node = KernelNode {
            function: std::ptr::with_exposed_provenance_mut(function.0),
            grid: [x, y, 1],
            block: [BLOCK as u32, 1, 1],
            shared_bytes: 0,
            parameters: parameters.as_mut_ptr(),
            extra: null_mut(),
        };
        // SAFETY: the caller's promise. The driver copies the one parameter before it returns.
        let status = unsafe {
            (api.cuGraphExecKernelNodeSetParams)(self.executable, self.nodes[place], &node)
        };
        api.check("change a graph", status)
    }

    /// # Safety
    ///
    /// Its steps stay within live blocks.
    pub unsafe fn launch(&self) -> Result {
        let (api, _current) = (self.stream.api, self.stream.enter()?);
        // SAFETY: the caller's promise.
        api.check("launch a graph", unsafe {
            (api.cuGraphLaunch)(self.executable, self.stream.raw)
        })
    }
}

/// The node of the kernel that has just been captured, on which alone the next will depend.
fn last_node(stream: &Stream) -> Result<Handle> {
    let (mut state, mut nodes, mut count) = (0, null(), 0);
    // SAFETY: the driver writes one value at each address that is not null. The list is good until the
    // next call on the stream.
    unsafe {
        let status = (stream.api.cuStreamGetCaptureInfo_v2)(
            stream.raw,
            &mut state,
            null_mut(),
            null_mut(),
            &mut nodes,
            &mut count,
        );
        stream.api.check(BUILD, status)?;
        match count {
            1 => Ok(*nodes),
            _ => Err(error!(
                Device,
                "CUDA made {} last nodes of one kernel", count
            )),
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let (api, _current) = (self.stream.api, self.stream.enter());
        // SAFETY: the handles are ours, and are not used again. The driver lets queued launches finish.
        unsafe {
            if !self.executable.is_null() {
                (api.cuGraphExecDestroy)(self.executable);
            }
            if !self.template.is_null() {
                (api.cuGraphDestroy)(self.template);
            }
        }
    }
}
