//! A program's work memory over time, as a picture.

use crate::code::Code;
use crate::layout::Layout;

/// The size of the plot, and the margin for its labels, in pixels.
const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 480.0;
const MARGIN: f64 = 40.0;
const COLOURS: [&str; 6] = [
    "#4477aa", "#66ccee", "#228833", "#ccbb44", "#ee6677", "#aa3377",
];

/// Tasks run from left to right, and offsets upwards. Each buffer is a box, which names itself when
/// pointed at.
pub(crate) fn memory_svg(code: &Code, layout: &Layout) -> String {
    let (tasks, bytes) = (code.tasks.len(), layout.bytes);
    let (per_task, per_byte) = (WIDTH / tasks.max(1) as f64, HEIGHT / bytes.max(1) as f64);
    let rectangle = |first: usize,
                     last: usize,
                     offset: usize,
                     size: usize,
                     colour: &str,
                     title: String| {
        let (x, width) = (
            MARGIN + first as f64 * per_task,
            (last + 1 - first) as f64 * per_task,
        );
        let (y, height) = (
            MARGIN + HEIGHT - (offset + size) as f64 * per_byte,
            size as f64 * per_byte,
        );
        let title = title.replace('&', "&amp;").replace('<', "&lt;");
        format!(
            "<rect x='{x:.2}' y='{y:.2}' width='{width:.3}' height='{height:.3}' fill='{colour}'><title>{title}</title></rect>\n"
        )
    };
    let buffers = layout.placed.iter().zip(COLOURS.iter().cycle()).map(
        |(&(buffer, block, offset), colour)| {
            let title = format!(
                "{buffer}: {} bytes, from {}",
                block.bytes,
                code.tasks[block.first].name()
            );
            rectangle(block.first, block.last, offset, block.bytes, colour, title)
        },
    );
    let scratch = code
        .tasks
        .iter()
        .enumerate()
        .filter(|(_, task)| task.scratch > 0)
        .map(|(place, task)| {
            let title = format!("{} bytes of scratch for {}", task.scratch, task.name());
            rectangle(
                place,
                place,
                layout.scratch_offset,
                task.scratch,
                "#bbbbbb",
                title,
            )
        });
    let boxes: String = buffers.chain(scratch).collect();
    let (right, bottom) = (MARGIN + WIDTH, MARGIN + HEIGHT);
    let (whole_width, whole_height) = (right + MARGIN, bottom + MARGIN);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {whole_width} {whole_height}' font-family='sans-serif' font-size='14'>\n\
         <path d='M0 0H{whole_width}V{whole_height}H0Z' fill='white'/>\n\
         {boxes}\
         <path d='M{MARGIN} {MARGIN}V{bottom}H{right}' fill='none' stroke='black'/>\n\
         <text x='{MARGIN}' y='{MARGIN}' dy='-8'>{bytes} bytes of work memory</text>\n\
         <text x='{right}' y='{bottom}' dy='20' text-anchor='end'>{tasks} tasks</text>\n\
         </svg>\n"
    )
}
