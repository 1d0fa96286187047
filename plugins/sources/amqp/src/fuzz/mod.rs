//! What must hold for any bytes from a broker. `scripts/fuzz` searches for some that break it.

use std::io::Cursor;

use amq_protocol::frame::parsing::parse_content_header;
use workrole_plugin::tokio::runtime;

use crate::{connection::Connection, content::read_header};

/// Panics if the source is wrong about the input, taken as a message's header and as all that a broker sends.
pub fn check(input: &[u8]) {
    header(input);
    stream(input);
}

/// A header that amq-protocol can read has the same size and id here.
fn header(input: &[u8]) {
    let ours = read_header(input);
    let Ok((_, theirs)) = parse_content_header(input) else { return };
    let (message, size) = ours.expect("amq-protocol reads this header");
    assert_eq!(size, theirs.body_size);
    assert_eq!(message.id.as_deref(), theirs.properties.message_id().as_ref().map(|id| id.as_str().as_bytes()));
}

/// Gives the bodies that were delivered. Reading ends where the bytes do, and makes up none.
fn stream(input: &[u8]) -> Vec<Vec<u8>> {
    let runtime = runtime::Builder::new_current_thread().build().expect("a runtime starts");
    let deliveries = runtime.block_on(async {
        let mut connection = Connection::over(Box::new(Cursor::new(input.to_vec())));
        while connection.next().await.is_ok() {}
        connection.deliveries
    });
    let bodies = Vec::from_iter(deliveries.into_iter().map(|delivery| delivery.message.body));
    assert!(bodies.iter().map(Vec::len).sum::<usize>() <= input.len());
    bodies
}

#[test]
fn holds_for_the_examples_and_each_change_of_one_byte() {
    let examples = [include_bytes!("header.bin").as_slice(), include_bytes!("stream.bin")];
    assert_eq!(read_header(examples[0]).unwrap().0.id.unwrap(), b"id");
    assert_eq!(stream(examples[1]), [b"hello", b"hello"]);
    for example in examples {
        for at in 0..example.len() {
            check(&example[..at]);
            for byte in [0, 1, 0x80, 0xff] {
                let mut input = example.to_vec();
                input[at] = byte;
                check(&input);
            }
        }
    }
}
