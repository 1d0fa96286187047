use std::{net::TcpStream, sync::Arc};

use super::{copy::PrivateCopy, program::Program};
use crate::Definition;

/// Where a library's code is.
#[derive(Clone)]
pub(crate) enum Source {
    Builtin(Vec<Definition>),
    Child(Arc<PrivateCopy>),
    InHost(Arc<PrivateCopy>),
    Program(Arc<Program>),
    Attached(Arc<TcpStream>),
}
