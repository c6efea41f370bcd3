//! Kaldi's objects do not all say what they are, and a script can point anywhere.

use std::fs;

use demitasse::formats::kaldi::{Archive, Entry, Fetcher, Object, Script};

use crate::*;

fn described(array: Result<Array<'_>>) -> Result<String> {
    let tensor = array?.to_tensor(context())?;
    Ok(format!(
        "{} {:?} {:?}",
        tensor.dtype(),
        tensor.dims(),
        values(&tensor)
    ))
}

/// Reads an entry from bytes and from the disk, which must agree.
fn read(mut entry: Entry<'_>, bytes: &[u8], expected: Option<Object>) -> Result<String> {
    let thread = std::thread::current();
    let path = scratch("formats-types").join(thread.name().unwrap().replace(':', "_"));
    fs::write(&path, bytes)?;
    let path = path.to_str().unwrap();
    entry = expected.into_iter().fold(entry, Entry::expecting);
    let from_bytes = described(entry.read(bytes));
    let mut on_disk = entry.clone();
    on_disk.path = path;
    let from_disk = described(Fetcher::new().fetch(&on_disk));
    let outcome = |result: &Result<String>| result.as_ref().cloned().map_err(Error::kind);
    assert_eq!(outcome(&from_bytes), outcome(&from_disk), "{entry:?}");
    from_disk
}

fn at(key: &'static str, offset: usize) -> Entry<'static> {
    let mut entry = Entry::new(key, "file").unwrap();
    entry.offset = offset;
    entry
}

fn whole(archive: &[u8], expected: Option<Object>) -> Result<Vec<String>> {
    let archive = expected
        .into_iter()
        .fold(Archive::new(archive), Archive::expecting);
    archive.map(described).collect()
}

#[test]
fn posteriors_and_lists_of_lists_are_refused_as_such() -> Result {
    for name in ["post", "lists", "pairs"] {
        for form in ["binary", "text"] {
            let [ark, scp] = ["ark", "scp"].map(|end| fixture(&format!("{name}_{form}.{end}")));
            for expected in [None, Some(Object::IntegerVector), Some(Object::Matrix)] {
                assert_fails(
                    whole(&ark, expected),
                    ErrorKind::Unsupported,
                    "posteriors or lists",
                );
                for entry in Script::new(&scp) {
                    assert_fails(
                        read(entry?, &ark, expected),
                        ErrorKind::Unsupported,
                        "posteriors",
                    );
                }
            }
        }
    }
    // One frame, which only the line before tells from a vector.
    let ark = b"u1 [ 3 1 ] [ 1 1 ] \nu2 [ 2 1 ] \n";
    assert_fails(
        read(at("u2", 23), ark, None),
        ErrorKind::Unsupported,
        "posteriors",
    );
    assert_fails(
        read(at("u1", 11), ark, None),
        ErrorKind::Unsupported,
        "posteriors",
    );
    Ok(())
}

#[test]
fn an_offset_gives_a_whole_object_or_an_error() {
    let ark = b"u1  [\n  1.5 2 3\n  4 5 6.25 ]\nu2 7 8 9\n30 4 5\nu4 [\n1 2\n3 4 ]\n";
    let mut found = Vec::new();
    for offset in 0..ark.len() + 2 {
        if let Ok(text) = read(at("30", offset), ark, None) {
            found.push(text);
        }
    }
    // The spaces before an object are all the same place.
    found.dedup();
    assert_eq!(
        found,
        [
            "f32 [2, 3] [1.5, 2.0, 3.0, 4.0, 5.0, 6.25]",
            "i32 [3] [7.0, 8.0, 9.0]",
            "i32 [2] [4.0, 5.0]",
            "f32 [2, 2] [1.0, 2.0, 3.0, 4.0]",
        ]
    );
    assert_fails(
        read(at("u1", 10), ark, None),
        ErrorKind::Format,
        "does not follow a key",
    );

    // A key that is a number, and that the script has renamed.
    assert_fails(
        read(at("new", 41), ark, None),
        ErrorKind::Format,
        "what to expect",
    );
    let renamed = read(at("new", 41), ark, Some(Object::IntegerVector));
    assert_eq!(renamed.unwrap(), "i32 [2] [4.0, 5.0]");
}

#[test]
fn the_fetcher_checks_what_follows_an_object_of_any_length() {
    // The ends of these fall on every side of the end of the fetcher's first read.
    for len in 198..210 {
        for key in ["k", "ke", "key", "keys", "keyed"] {
            let number = |n: i32| [&[4], &n.to_le_bytes()[..]].concat();
            let mut ark = [key.as_bytes(), b" \0B", &number(len)].concat();
            (0..=len).for_each(|_| ark.extend(number(1)));
            assert_fails(
                read(at(key, key.len() + 1), &ark, None),
                ErrorKind::Unsupported,
                "lists",
            );
        }
    }
    for len in 1012..1026 {
        let ark = format!("k [ 1{}] [ 2 ]\n", " ".repeat(len));
        assert_fails(
            read(at("k", 2), ark.as_bytes(), None),
            ErrorKind::Unsupported,
            "lists",
        );
    }
}

#[test]
fn a_guess_accounts_for_the_rest_of_the_line_or_of_a_lone_file() {
    for text in ["u [ 1 2 ] 3 4\n", "u [ 1 2 ]]\n", "u [ 1 2 ] ;\n"] {
        assert_fails(
            whole(text.as_bytes(), None),
            ErrorKind::Format,
            "follows the closing ]",
        );
    }
    assert_eq!(
        read(at("k", 0), b"1 2 3\n\n", None).unwrap(),
        "i32 [3] [1.0, 2.0, 3.0]"
    );
    assert_fails(
        read(at("k", 0), b"1 2 3\n4 5 6\n", None),
        ErrorKind::Format,
        "more follows",
    );
}

#[test]
fn integers_in_brackets_are_exact_or_refused() -> Result {
    let ark = fixture("kaldiio_integers.ark");
    assert_fails(
        whole(&ark, None),
        ErrorKind::DType,
        "f32 cannot hold '16777217'",
    );
    assert_eq!(
        whole(&ark, Some(Object::IntegerVector))?,
        ["i32 [2] [3.0, 16777217.0]"]
    );
    assert_eq!(
        whole(&ark, Some(Object::Vector))?,
        ["f32 [2] [3.0, 16777216.0]"]
    );
    let array = Archive::new(&ark).next().unwrap()?;
    assert_eq!(
        described(Ok(array.cast(DType::I64)))?,
        "i64 [2] [3.0, 16777217.0]"
    );

    let doubles = context().with_defaults(DType::F64, || context().zeros([2]))?;
    array.copy_into(&doubles)?;
    assert_eq!(values(&doubles), [3.0, 16777217.0]);
    assert_eq!(
        whole(b"u [ 0 -33554432 ]", None)?,
        ["f32 [2] [0.0, -33554432.0]"]
    );
    Ok(())
}

#[test]
fn the_caller_can_say_what_it_expects() -> Result {
    assert_eq!(
        whole(b"u1 [ 1 2 3 ]", Some(Object::Matrix))?,
        ["f32 [1, 3] [1.0, 2.0, 3.0]"]
    );
    let part = read(
        Entry::new("k", "f:3[0:0,1:2]")?,
        b"u1 [ 1 2 3 ]",
        Some(Object::Matrix),
    );
    assert_eq!(part?, "f32 [1, 2] [2.0, 3.0]");

    let objects = [
        ("fm", Object::Matrix),
        ("fv", Object::Vector),
        ("iv", Object::IntegerVector),
        ("int", Object::Integer),
    ];
    for (name, held) in objects {
        let [ark, scp] = ["ark", "scp"].map(|end| fixture(&format!("{name}_binary.{end}")));
        for (_, expected) in objects {
            let in_order = Archive::new(&ark)
                .expecting(expected)
                .collect::<Result<Vec<_>>>();
            let scripted = Script::new(&scp)
                .expecting(expected)
                .map(|entry| entry?.read(&ark));
            for found in [in_order, scripted.collect()] {
                match held == expected {
                    true => assert_eq!(found?.len(), Script::new(&scp).count()),
                    false => drop(assert_fails(found, ErrorKind::Format, "was expected")),
                }
            }
        }
    }
    let matrix = whole(&fixture("fm_text.ark"), Some(Object::Vector));
    assert_fails(
        matrix,
        ErrorKind::Format,
        "it is a matrix, but a vector of floats was expected",
    );
    Ok(())
}

#[test]
fn single_numbers_are_read() -> Result {
    let integers = [
        "i32 [] [0.0]",
        "i32 [] [2.0]",
        "i32 [] [0.0]",
        "i32 [] [-1.0]",
    ];
    assert_eq!(whole(&fixture("int_binary.ark"), None)?, integers);
    for form in ["binary", "text"] {
        let [ark, scp] = ["ark", "scp"].map(|end| fixture(&format!("int_{form}.{end}")));
        assert_eq!(whole(&ark, Some(Object::Integer))?, integers);
        for (entry, expected) in Script::new(&scp).zip(integers) {
            assert_eq!(read(entry?, &ark, Some(Object::Integer))?, expected);
        }
    }
    for (name, dtype) in [
        ("float_binary", "f32"),
        ("float_text", "f32"),
        ("double_binary", "f64"),
    ] {
        let ark = fixture(&format!("{name}.ark"));
        let expected = ["1.5", "2.0"].map(|value| format!("{dtype} [] [{value}]"));
        assert_eq!(whole(&ark, Some(Object::Float))?, expected);
        assert_fails(whole(&ark, None), ErrorKind::Format, "expect");
    }
    Ok(())
}

#[test]
fn one_frame_of_posteriors_is_no_vector_unless_that_is_expected() -> Result {
    for ark in ["u [ 3 1 ] \n", "u [ 3 0.5 7 0.5 ] \r\n", "u [ 3 1 ] "].map(str::as_bytes) {
        assert_fails(whole(ark, None), ErrorKind::Unsupported, "one frame");
        assert_fails(
            read(at("u", 2), ark, None),
            ErrorKind::Unsupported,
            "one frame",
        );
        whole(ark, Some(Object::Vector))?;
    }
    for vector in [
        "u  [ 3 1 ] \n",
        "u [ 3 1 ]\n",
        "u [ 3 1 2 ] \n",
        "u [ 0.5 1 ] \n",
    ] {
        whole(vector.as_bytes(), None)?;
    }
    // The object before may show that these are no posteriors.
    for before in ["a [ 1 2 3 ] \n", "a [\n 1 2 ] \n\n"] {
        let ark = format!("{before}u [ 3 1 ] \n");
        whole(ark.as_bytes(), None)?;
        read(at("u", before.len() + 2), ark.as_bytes(), None)?;
    }
    for pairs in [1, 100] {
        let before = format!("a [ {}] \n", "5 1 ".repeat(pairs));
        let (ark, entry) = (format!("{before}u [ 3 1 ] \n"), at("u", before.len() + 2));
        assert_fails(
            read(entry, ark.as_bytes(), None),
            ErrorKind::Unsupported,
            "one frame",
        );
    }
    Ok(())
}

#[test]
fn a_vector_that_is_cut_after_its_length_is_no_integer() -> Result {
    let two = b"u \0B\x04\x02\0\0\0";
    for before in [
        &b""[..],
        b"a \0B\x04\0\0\0\0",
        b"a \0B\x04\x01\0\0\0\x04\x07\0\0\0",
    ] {
        let (ark, entry) = ([before, two].concat(), at("u", before.len() + 2));
        let last = Archive::new(&ark).last().unwrap();
        assert_fails(last, ErrorKind::Truncated, "a vector's length");
        assert_fails(
            read(entry.clone(), &ark, None),
            ErrorKind::Truncated,
            "a vector's length",
        );
        assert_eq!(read(entry, &ark, Some(Object::Integer))?, "i32 [] [2.0]");
    }
    let lengths = two.repeat(2);
    assert_eq!(whole(&lengths, None)?, ["i32 [] [2.0]"; 2]);
    assert_eq!(
        read(at("u", two.len() + 2), &lengths, None)?,
        "i32 [] [2.0]"
    );
    Ok(())
}
