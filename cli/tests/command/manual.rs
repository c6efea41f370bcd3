use demitasse::import::Format;

#[test]
fn the_manual_lists_exactly_the_supported_operators() {
    let manual = std::fs::read_to_string(crate::in_project("docs/models.md")).unwrap();
    for (format, heading) in [
        (Format::Tflite, "### .tflite\n"),
        (Format::Onnx, "### ONNX\n"),
    ] {
        let (_, section) = manual.split_once(heading).unwrap();
        // The first table under the heading has each name between backticks.
        let rows = section.lines().skip_while(|line| !line.starts_with('|'));
        let rows = rows.take_while(|line| line.starts_with('|'));
        let mut listed: Vec<_> = rows
            .flat_map(|row| row.split('`').skip(1).step_by(2))
            .collect();
        listed.sort_unstable();
        assert_eq!(listed, format.operators());
    }
}
