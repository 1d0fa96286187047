//! A TCP relay on loopback, whose connections a test can cut or silence.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

/// It lasts as long as the process.
pub struct Relay {
    pub port: u16,
    links: Arc<Mutex<Vec<Arc<Link>>>>,
}

struct Link {
    ends: [TcpStream; 2],
    silent: AtomicBool,
}

impl Link {
    fn pump(&self, from: usize) {
        let mut buffer = [0; 16 << 10];
        while let Ok(bytes @ 1..) = (&self.ends[from]).read(&mut buffer) {
            if !self.silent.load(SeqCst) && (&self.ends[1 - from]).write_all(&buffer[..bytes]).is_err() {
                break;
            }
        }
        if !self.silent.load(SeqCst) {
            self.cut();
        }
    }

    fn cut(&self) {
        self.ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}

impl Relay {
    /// Relays to this port of loopback.
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), links: Arc::default() };
        let links = relay.links.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let link = Arc::new(Link { ends: [client, server], silent: false.into() });
                link.ends.iter().for_each(|end| _ = end.set_nodelay(true));
                links.lock().unwrap().push(link.clone());
                for (from, link) in [(0, link.clone()), (1, link)] {
                    thread::spawn(move || link.pump(from));
                }
            }
        });
        relay
    }

    /// Closes the present connections, whatever is on its way.
    pub fn cut(&self) {
        self.links.lock().unwrap().drain(..).for_each(|link| link.cut());
    }

    /// Makes the present connections drop all that is sent, and tell neither end of a close.
    pub fn silence(&self) {
        self.links.lock().unwrap().iter().for_each(|link| link.silent.store(true, SeqCst));
    }
}
