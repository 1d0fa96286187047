//! The works of a test in another language. They run in the test's own process, which the host cannot start or kill.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    sync::mpsc,
    thread,
};

use workrole_plugin::__private::protocol;

/// Dropping it closes the connection.
pub(super) struct Attached(mpsc::Sender<Vec<u8>>);

impl Attached {
    /// `receive` gets whole messages.
    pub fn new(connection: &TcpStream, receive: impl Fn(&[u8]) + Send + 'static) -> io::Result<Self> {
        let mut input = connection.try_clone()?;
        let mut output = connection.try_clone()?;
        let (messages, unsent) = mpsc::channel::<Vec<u8>>();
        thread::Builder::new().spawn(move || {
            for bytes in unsent {
                if output.write_all(&bytes).is_err() {
                    break;
                }
            }
            _ = output.shutdown(Shutdown::Both);
        })?;
        thread::Builder::new().spawn(move || {
            let mut buffer = Vec::new();
            let mut chunk = vec![0; 64 << 10];
            while let Ok(read @ 1..) = input.read(&mut chunk) {
                buffer.extend(&chunk[..read]);
                let whole = protocol::whole(&buffer);
                receive(&buffer[..whole]);
                buffer.drain(..whole);
            }
        })?;
        Ok(Self(messages))
    }

    pub fn write(&self, bytes: Vec<u8>) {
        _ = self.0.send(bytes);
    }
}
