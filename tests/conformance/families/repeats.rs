use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    Ok(match (step.op(), inputs) {
        ("broadcast_to", [x]) => x.broadcast_to(step.get::<Vec<usize>>("dims")?)?,
        ("repeat", [x]) => x.repeat(step.get::<Vec<usize>>("counts")?)?,
        ("repeat_interleave", [x]) => match step.tensor("counts")? {
            Some(counts) => x.repeat_interleave(counts, step.get("axis")?)?,
            None => x.repeat_interleave(step.get::<i64>("count")?, step.get("axis")?)?,
        },
        ("roll", [x]) => x.roll(step.get("shift")?, step.get("axis")?)?,
        ("tril", [x]) => x.tril(step.get("diagonal")?)?,
        ("triu", [x]) => x.triu(step.get("diagonal")?)?,
        ("diagonal_offset", [x]) => {
            let [a, b] = step.get("axes")?;
            x.diagonal_offset(step.get("offset")?, a, b)?
        }
        ("reshape_infer", [x]) => x.reshape_infer(step.get::<Vec<isize>>("dims")?)?,
        ("one_hot", [x]) => x.one_hot(step.get("classes")?)?,
        _ => return Err(Fault::Unknown),
    })
}
