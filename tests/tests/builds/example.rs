use workrole_plugin::prelude::*;

#[derive(Default)]
struct CreateInbox;

#[work(name = "create-inbox", priority = 10)]
impl OneTimeWork for CreateInbox {
    async fn run(&self, _ctx: &Context) -> Result<()> {
        Ok(std::fs::create_dir_all("inbox")?)
    }
}

#[derive(Default)]
struct Inbox;

#[work(name = "inbox", priority = 20)]
impl Work for Inbox {
    async fn has_work(&self, _ctx: &Context) -> Result<bool> {
        Ok(std::fs::exists("inbox/number.txt")?)
    }

    async fn run(&self, ctx: &Context) -> Result<()> {
        let n: f64 = std::fs::read_to_string("inbox/number.txt")?.trim().parse()?;
        ctx.enqueue("sqrt", &n).await?;
        Ok(std::fs::remove_file("inbox/number.txt")?)
    }
}

#[work(name = "sqrt", priority = 50, timeout = "10s")]
async fn sqrt(_ctx: &Context, n: f64) -> Result<f64> {
    Ok(n.sqrt())
}
