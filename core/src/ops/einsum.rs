//! Einstein summation: `add_product` on views that give each label one axis.

use crate::error::named;
use crate::pattern::{MAX_AXES, Pattern};
use crate::{Error, ErrorKind, Result, Tensor, error};

/// A label is a place in this text. The first six stand for the axes of `...`, so rising labels are
/// in the order of an implicit output.
const NAMES: &str = "......ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

impl Tensor<'_> {
    /// A sum of products of two tensors, in Einstein's notation.
    ///
    /// The equation gives each axis a letter. Axes with the same letter are multiplied index by
    /// index, and letters that the output lacks are summed over.
    ///
    /// - Without `->`, the output has the letters that appear once, capitals first, in alphabetical
    ///   order.
    /// - A letter that is repeated in one operand takes its diagonal.
    /// - `...` stands for any number of axes, which broadcast. So does any dim of 1.
    /// - Spaces are ignored.
    ///
    /// The operands are read in place unless there are more than six letters, or one that only a
    /// single operand has is summed over.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let a = ctx.from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(a.einsum("ij,jk->ik", &a)?.to_array::<f32, 4>()?, [7.0, 10.0, 15.0, 22.0]);
    /// assert_eq!(a.einsum("ii,ij", &a)?.to_array::<f32, 2>()?, [13.0, 18.0]);
    ///
    /// let (queries, keys) = (ctx.zeros([2, 8, 5, 16])?, ctx.zeros([2, 8, 7, 16])?);
    /// assert_eq!(queries.einsum("...qd, ...kd -> ...qk", &keys)?.dims(), [2, 8, 5, 7]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn einsum(&self, equation: &str, other: &Self) -> Result<Self> {
        named(&"einsum", || evaluate(equation, self, other))
    }
}

fn evaluate<'c>(equation: &str, a: &Tensor<'c>, b: &Tensor<'c>) -> Result<Tensor<'c>> {
    let (inputs, output) = match equation.split_once("->") {
        Some((inputs, output)) => (inputs, Some(output)),
        None => (equation, None),
    };
    let Some((left, right)) = inputs.split_once(',').filter(|(_, it)| !it.contains(',')) else {
        return Err(error!(
            Argument,
            "two operands need one comma, unlike \"{}\"", equation
        ));
    };
    let (a, b) = (Term::parse(left, a)?, Term::parse(right, b)?);
    let dims = Dims::of([&a, &b])?;
    let output = output_labels(output, [&a.labels, &b.labels])?;

    // Summing these first can save a factor of their dims.
    let (a, b) = (
        a.summed_to(output.set() | b.varying(), &dims)?,
        b.summed_to(output.set() | a.varying(), &dims)?,
    );
    let summed = a.varying() & !output.set();
    let joint = output.within(a.varying() | b.varying()).and(summed);
    if joint.len > MAX_AXES {
        return product_of_groups(&a, &b, &output, &dims);
    }
    let result = a.zeros(output, &dims)?;
    let (a, b) = (a.arranged(&joint)?, b.arranged(&joint)?);
    result.arranged(&joint)?.add_product(&a, &b, 1, 0)?;
    Ok(result.tensor)
}

/// For more labels than a view has axes: those that the same terms have are made into one.
fn product_of_groups<'c>(
    a: &Term<'c>,
    b: &Term<'c>,
    output: &Labels,
    dims: &Dims,
) -> Result<Tensor<'c>> {
    let (in_a, in_b, kept) = (a.varying(), b.varying(), output.set());
    let groups = [in_a & in_b & kept, in_a & !in_b, in_b & !in_a, in_a & !kept];
    let in_order = |set: u64| (groups.iter()).fold(Labels::NONE, |all, group| all.and(group & set));
    let grouped = |term: &Term<'c>| {
        let size = |group: u64| {
            members(group & term.varying())
                .map(|it| dims.0[it])
                .product()
        };
        term.arranged(&in_order(term.varying()))?
            .reshape(groups.map(size))
    };
    let result = a.zeros(in_order(kept), dims)?;
    grouped(&result)?.add_product(&grouped(a)?, &grouped(b)?, 1, 0)?;
    result.arranged(output)?.contiguous()
}

/// The labels after `->`, or those that it would have.
fn output_labels(text: Option<&str>, inputs: [&Labels; 2]) -> Result<Labels> {
    let (mut seen, mut repeated) = (0u64, 0);
    for label in inputs.into_iter().flat_map(Labels::iter) {
        repeated |= seen & 1 << label;
        seen |= 1 << label;
    }
    let unnamed = seen & ((1 << MAX_AXES) - 1);
    let labels = match text {
        Some(text) => Labels::parse(text, |_| unnamed.count_ones() as usize)?,
        None => Labels::NONE.and(unnamed | seen & !repeated),
    };
    let mut unused = seen;
    for label in labels.iter() {
        if seen & 1 << label == 0 {
            return Err(error!(
                Argument,
                "the output has {}, which no operand has",
                name(label)
            ));
        } else if unused & 1 << label == 0 {
            return Err(error!(Argument, "the output has {} twice", name(label)));
        }
        unused &= !(1 << label);
    }
    if labels.len > MAX_AXES {
        return Err(error!(
            TooManyAxes,
            "the output would have {} axes, and the limit is {}", labels.len, MAX_AXES
        ));
    }
    Ok(labels)
}

fn name(label: usize) -> &'static str {
    match label {
        ..MAX_AXES => "...",
        _ => NAMES.get(label..=label).unwrap_or_default(),
    }
}

/// The labels whose bits are set, in rising order.
fn members(set: u64) -> impl Iterator<Item = usize> {
    (0..NAMES.len()).filter(move |label| set >> label & 1 != 0)
}

/// A list with room for the labels of both operands.
#[derive(Clone, Copy)]
struct Labels {
    list: [u8; 2 * MAX_AXES],
    /// This counts on past the room, for errors to quote.
    len: usize,
}

impl Labels {
    const NONE: Self = Self {
        list: [0; 2 * MAX_AXES],
        len: 0,
    };

    /// Reads one term. `unnamed` gives the axes of its `...` from the number of its letters.
    fn parse(text: &str, unnamed: impl Fn(usize) -> usize) -> Result<Self> {
        let (before, after) = text.split_once("...").unzip();
        let mut labels = Self::NONE;
        labels.push_letters(before.unwrap_or(text))?;
        if let Some(after) = after {
            let letters = text.bytes().filter(u8::is_ascii_alphabetic).count();
            (MAX_AXES.saturating_sub(unnamed(letters))..MAX_AXES).for_each(|it| labels.push(it));
            labels.push_letters(after)?;
        }
        Ok(labels)
    }

    fn push_letters(&mut self, text: &str) -> Result {
        for letter in text.chars().filter(|letter| !letter.is_whitespace()) {
            match NAMES.find(letter) {
                Some(label @ MAX_AXES..) => self.push(label),
                _ => return Err(stray(letter)),
            }
        }
        Ok(())
    }

    fn push(&mut self, label: usize) {
        if let Some(place) = self.list.get_mut(self.len) {
            *place = label as u8;
        }
        self.len += 1;
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        self.list.iter().take(self.len).map(|&label| label.into())
    }

    fn set(&self) -> u64 {
        self.iter().fold(0, |set, label| set | 1 << label)
    }

    /// These, and then the members of `set`.
    fn and(mut self, set: u64) -> Self {
        members(set).for_each(|label| self.push(label));
        self
    }

    /// Those of these that are in `set`.
    fn within(&self, set: u64) -> Self {
        (self.iter()).fold(Self::NONE, |kept, label| kept.and(set & 1 << label))
    }
}

#[cold]
fn stray(character: char) -> Error {
    error!(
        Argument,
        "'{}' is out of place: a term is letters, and at most one ...",
        &*character.encode_utf8(&mut [0; 4])
    )
}

/// The dim of each label, after broadcasting.
struct Dims([usize; NAMES.len()]);

impl Dims {
    fn of(terms: [&Term; 2]) -> Result<Self> {
        let mut dims = [1; NAMES.len()];
        for term in terms {
            for (label, dim, _) in term.axes() {
                // Between operands a dim of 1 broadcasts, but a diagonal needs equal dims.
                let twins = term.axes().filter(|axis| axis.0 == label);
                let known = Some(dims[label]).filter(|&known| known != 1 && dim != 1);
                if let Some(other) = twins.map(|axis| axis.1).chain(known).find(|&it| it != dim) {
                    return Err(error!(
                        Shape,
                        "{} and {}: {} stands for dims {} and {}",
                        terms[0].tensor.dims(),
                        terms[1].tensor.dims(),
                        name(label),
                        other,
                        dim
                    ));
                }
                dims[label] = dim.max(dims[label]);
            }
        }
        Ok(Self(dims))
    }
}

/// A tensor with a label for each axis.
#[derive(Clone)]
struct Term<'c> {
    tensor: Tensor<'c>,
    labels: Labels,
}

impl<'c> Term<'c> {
    fn parse(text: &str, tensor: &Tensor<'c>) -> Result<Self> {
        let labels = Labels::parse(text, |letters| tensor.rank().saturating_sub(letters))?;
        if labels.len != tensor.rank() {
            return Err(error!(
                Shape,
                "{} has {} axes, but there are {} in \"{}\"",
                tensor.dims(),
                tensor.rank(),
                labels.len,
                text.trim()
            ));
        }
        let tensor = tensor.clone();
        Ok(Self { tensor, labels })
    }

    /// The label, dim and stride of each axis.
    fn axes(&self) -> impl Iterator<Item = (usize, usize, isize)> {
        let axes = self.tensor.dims().iter().zip(self.tensor.strides());
        (self.labels.iter().zip(axes)).map(|(label, (&dim, &stride))| (label, dim, stride))
    }

    /// The labels of the axes whose dim is not 1.
    fn varying(&self) -> u64 {
        (self.axes()).fold(0, |set, (label, dim, _)| set | u64::from(dim > 1) << label)
    }

    /// A new term of this dtype and device, with at most six labels.
    fn zeros(&self, labels: Labels, dims: &Dims) -> Result<Self> {
        let dims = labels.list.map(|label| dims.0[usize::from(label)]);
        let tensor = self.tensor.new_zeros(&dims[..labels.len])?;
        Ok(Self { tensor, labels })
    }

    /// A view with one axis for each of at most six `labels`, which include all that vary. Its dim
    /// is 1 for those that this term lacks.
    fn arranged(&self, labels: &Labels) -> Result<Tensor<'c>> {
        let view = |term: &Self| {
            let (mut dims, mut strides) = ([1; MAX_AXES], [0; MAX_AXES]);
            for (axis, wanted) in labels.iter().enumerate() {
                for (_, dim, stride) in term.axes().filter(|axis| axis.0 == wanted) {
                    (dims[axis], strides[axis]) = (dim, strides[axis] + stride);
                }
            }
            let offset = term.tensor.pattern().offset();
            let pattern = Pattern::new(&dims[..labels.len], &strides[..labels.len], offset);
            term.tensor.view_with(pattern, &"einsum")
        };
        match view(self) {
            Err(error) if matches!(error.kind(), ErrorKind::NoView | ErrorKind::AxesDoNotNest) => {
                view(&Self {
                    tensor: self.tensor.copy()?,
                    labels: self.labels,
                })
            }
            result => result,
        }
    }

    /// This term, summed over the labels that are not in `kept`.
    fn summed_to(&self, kept: u64, dims: &Dims) -> Result<Self> {
        if self.varying() & !kept == 0 {
            return Ok(self.clone());
        }
        let all = Labels::NONE.and(self.varying());
        let sum = self.zeros(all.within(kept), dims)?;
        sum.arranged(&all)?.add_to(&self.arranged(&all)?, 1, 0)?;
        Ok(sum)
    }
}
