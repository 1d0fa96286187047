//! One run of a workflow's function.

use std::{future::poll_fn, pin::pin, task::Poll};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::Workflow;
use crate::{
    Context,
    dyn_work::{Boxed, DynWork},
    json::{decode, encode},
    panics::catch_panic,
    protocol::Json,
};

pub(crate) struct Function<I, O>(pub for<'a> fn(&'a Workflow, I) -> Boxed<'a, O>);

impl<I: DeserializeOwned + Send + 'static, O: Serialize + Send + 'static> DynWork for Function<I, O> {
    fn run<'a>(&'a self, ctx: &'a Context, input: &'a RawValue) -> Boxed<'a, Option<Json>> {
        Box::pin(async move {
            ctx.enter_workflow();
            let flow = Workflow::new(ctx.clone());
            let mut function = pin!(catch_panic(async {
                match decode("input", input) {
                    Ok(input) => encode("result", &self.0(&flow, input).await?).map(Some),
                    Err(error) => flow.journal().unfit(None, error).await,
                }
            }));
            poll_fn(|cx| match function.as_mut().poll(cx) {
                // The host knows what has become of the instance, and reads no result.
                Poll::Pending if flow.journal().is_stopped() => Poll::Ready(Ok(None)),
                polled => polled,
            })
            .await
        })
    }
}
