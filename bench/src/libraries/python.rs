//! The peers in Python, each of which a script runs in a process of its own and times from within.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use super::{Library, Trial};
use crate::Result;
use crate::workload::{LEARNING_RATE, Problem, Work};

/// The scripts travel within the program, which may run on another machine. Each is run after this,
/// which it imports as `peer`.
const PEER: &str = concat!(
    include_str!("../../peer.py"),
    "sys.modules['peer'] = sys.modules[__name__]\n"
);

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    PyTorch,
    Jax,
    OnnxRuntime,
    LiteRt,
}

pub struct Python {
    peer: Peer,
    process: RefCell<Process>,
}

struct Process {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Python {
    /// `arguments` are the device, or for a runtime the model and its inputs.
    pub fn start(
        peer: Peer,
        python: &str,
        threads: usize,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<Self> {
        let script = match peer {
            Peer::PyTorch => include_str!("../../pytorch.py"),
            Peer::Jax => include_str!("../../jax_peer.py"),
            Peer::OnnxRuntime | Peer::LiteRt => include_str!("../../runtimes.py"),
        };
        let mut child = Command::new(python)
            .args(["-c", &format!("{PEER}{script}")])
            .arg(threads.to_string())
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| format!("cannot run {python}: {error}"))?;
        let replies = BufReader::new(child.stdout.take().ok_or("no pipe from Python")?);
        let process = RefCell::new(Process { child, replies });
        Ok(Self { peer, process })
    }
}

impl Process {
    /// Sends a line of JSON and then raw floats, and gives the line that comes back.
    fn ask<'a>(
        &mut self,
        request: &str,
        floats: impl IntoIterator<Item = &'a f32>,
    ) -> Result<String> {
        let mut bytes = format!("{request}\n").into_bytes();
        bytes.extend(floats.into_iter().flat_map(|value| value.to_ne_bytes()));
        let mut reply = String::new();
        let sent = self
            .child
            .stdin
            .as_mut()
            .ok_or("no pipe to Python")?
            .write_all(&bytes);
        if sent.is_err() || self.replies.read_line(&mut reply)? == 0 {
            return Err(
                "a peer's script stopped: are NumPy and the peer installed for that Python?".into(),
            );
        }
        Ok(reply)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This closes its input, at which it ends. Its failures were reported as they happened.
        let _ = self.child.wait();
    }
}

impl Library for Python {
    fn name(&self) -> &'static str {
        match self.peer {
            Peer::PyTorch => "pytorch",
            Peer::Jax => "jax",
            Peer::OnnxRuntime => "onnxruntime",
            Peer::LiteRt => "litert",
        }
    }

    fn takes(&self, work: Work) -> bool {
        match self.peer {
            Peer::PyTorch => true,
            Peer::Jax => work.is_step(),
            Peer::OnnxRuntime | Peer::LiteRt => false,
        }
    }

    fn prepare<'a>(
        &'a self,
        Problem {
            work,
            inputs,
            labels,
        }: &Problem,
    ) -> Result<Box<dyn Trial + 'a>> {
        let dims: Vec<_> = inputs.iter().map(|input| &input.dims).collect();
        let request = format!(r#"["prepare", "{work:?}", {dims:?}, {labels:?}, {LEARNING_RATE}]"#);
        self.process
            .borrow_mut()
            .ask(&request, inputs.iter().flat_map(|input| &input.values))?;
        Ok(Box::new(self))
    }
}

impl Trial for &Python {
    fn results(&mut self) -> Result<Vec<Vec<f32>>> {
        let process = &mut *self.process.borrow_mut();
        let lens = process.ask(r#"["results"]"#, [])?;
        let read = |len: &str| {
            let mut bytes = vec![0; len.parse::<usize>()? * size_of::<f32>()];
            process.replies.read_exact(&mut bytes)?;
            Ok(bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(f32::from_ne_bytes)
                .collect())
        };
        lens.split_whitespace().map(read).collect()
    }

    fn time(&mut self, budget: Duration) -> Result<f64> {
        Ok(self
            .process
            .borrow_mut()
            .ask(&format!(r#"["time", {}]"#, budget.as_secs_f64()), [])?
            .trim()
            .parse()?)
    }
}
