//! What the rest of the host allows the dispatcher at the moment.

#[derive(Clone, Copy)]
pub(in crate::engine) struct Gates {
    pub may_start: bool,
    pub stopping: bool,
    pub has_store: bool,
    pub has_lease: bool,
    pub slots: usize,
    pub taken: usize,
}

impl Gates {
    pub fn free(self) -> usize {
        self.slots.saturating_sub(self.taken)
    }
}
