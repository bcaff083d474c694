#[derive(clap::Args)]
pub(crate) struct Options {}

pub(crate) fn run(_: &Options, _json: bool) -> anyhow::Result<()> {
    anyhow::bail!("this task is not written yet")
}
