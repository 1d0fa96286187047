//! Why a plugin is not loaded.

use std::path::Path;

use crate::{Refused, text};

#[derive(Debug)]
pub(crate) enum Refusal {
    /// It will not load until it changes.
    File(String),
    /// It may load another time.
    ForNow(String),
    /// It may load once its old process, which listens on a port, has ended.
    PortHeld(String),
    /// The configuration does not fit it.
    Config(String),
}

impl Refusal {
    pub fn reason(&self) -> String {
        text::one_line(self.lines()).into()
    }

    pub(super) fn lines(&self) -> &str {
        let (Self::File(reason) | Self::ForNow(reason) | Self::PortHeld(reason) | Self::Config(reason)) = self;
        reason
    }
}

pub(crate) fn refused(file: &Path, refusal: &Refusal) -> Refused {
    Refused { file: file.display().to_string(), reason: refusal.reason() }
}
