//! What must hold for any input to the parsers that this project wrote. `scripts/fuzz` searches for an input that breaks
//! it, and the test below tries those of `examples.txt` and small changes to them.
//!
//! The check of a parser that is private to its module stands beside it. The AMQP source has a check of its own.

mod protocol;
#[cfg(feature = "web")]
mod requests;
mod values;

/// Panics if the parser of this name is wrong about the input.
pub fn check(parser: &str, input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match parser {
        "frames" => protocol::frames(input),
        "journal" => protocol::journal(&text),
        "config" => values::config(&text),
        "duration" => values::duration(&text),
        "size" => values::size(&text),
        "schedule" => values::schedule(&text),
        "rate" => values::rate(&text),
        "json" => values::json(&text),
        "text" => values::shown_text(&text),
        "key" => values::key(&text),
        "sealed" => crate::store::check_sealed(input),
        // The examples are text, so they give a page in hexadecimal.
        "page" => crate::store::check_page(&hex::decode(input.trim_ascii()).unwrap_or_else(|_| input.into())),
        #[cfg(feature = "postgres")]
        "url" => crate::store::check_url(&text),
        #[cfg(feature = "postgres")]
        "libpq-files" => crate::store::check_libpq_files(&text),
        #[cfg(feature = "web")]
        "cookie" => crate::web::check_cookies(input),
        #[cfg(feature = "web")]
        "request" => requests::request(&text),
        _ => panic!("{parser} is not a parser"),
    }
}

#[cfg(all(test, feature = "postgres", feature = "web"))]
#[test]
fn holds_for_the_examples_and_changes_to_them() {
    let mut random = fastrand::Rng::with_seed(1);
    for line in include_str!("examples.txt").lines() {
        let (parser, example) = line.split_once(' ').unwrap();
        let example = example.as_bytes();
        check(parser, example);
        for _ in 0..30 {
            // A few bytes give way to a few from elsewhere in the example.
            let mut piece = || {
                let start = random.usize(..example.len());
                start..example.len().min(start + random.usize(..3))
            };
            let mut input = example.to_vec();
            input.splice(piece(), example[piece()].iter().copied());
            check(parser, &input);
        }
    }
}
