//! A panic in a user's code is an error of its run.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    task::Poll,
};

use crate::{Error, Result};

pub(crate) async fn catch_panic<T>(run: impl Future<Output = Result<T>>) -> Result<T> {
    let mut run = pin!(run);
    let mut poll = |cx: &mut std::task::Context| catch_unwind(AssertUnwindSafe(|| run.as_mut().poll(cx)));
    poll_fn(|cx| poll(cx).unwrap_or_else(|panic| Poll::Ready(Err(panicked(&*panic))))).await
}

pub(crate) fn panicked(panic: &(dyn std::any::Any + Send)) -> Error {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    Error::new(format!("panicked: {}", text.unwrap_or("no message")))
}
