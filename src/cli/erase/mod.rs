//! `tallyd erase`

mod applicant;
mod item;
mod retention;

use anyhow::Result;
use clap::ArgGroup;
use tokio::runtime::Handle;

use super::Exit;
use super::output::Format;
use crate::app::App;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["item", "form"]))]
pub struct Options {
    /// The item of rankings, such as a player or a product
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    item: Option<String>,
    /// Erase the item from only this ranking [default: from all]
    #[arg(long, value_name = "NAME", conflicts_with = "form")]
    ranking: Option<String>,
    /// The form's id
    #[arg(long, value_name = "ID", allow_hyphen_values = true, requires = "application")]
    form: Option<String>,
    /// The application's id
    #[arg(long, value_name = "ID", allow_hyphen_values = true, conflicts_with = "item")]
    application: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    if let Some(item) = &options.item {
        item::erase(item, options.ranking.as_deref(), options.format, app, runtime)?;
    }
    if let (Some(form), Some(application)) = (&options.form, &options.application) {
        applicant::erase(form, application, options.format, app, runtime)?;
    }
    Ok(Exit::Done)
}
