//! Where a folder keeps its chat template.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::{self, Settings};
use super::{bad, is_present, jinja, read, unsupported};
use crate::Error;

const FILE: &str = "chat_template.jinja";
const FOLDER: &str = "additional_chat_templates";

pub(super) fn render(
    folder: &Path,
    settings: &Settings,
    turns: &[(&str, &str)],
) -> Result<String, Error> {
    if settings.is_set("sanitize_control_tokens") {
        return Err(unsupported(&folder.join(settings::FILE), "\"sanitize_control_tokens\""));
    }
    let (template, path) = find(folder, settings)?;
    jinja::render(&template, turns, settings.named_tokens()).map_err(|cause| {
        Error::new(cause.kind(), format_args!("the chat template failed: {cause}")).in_file(&path)
    })
}

/// The template named `default`. Any template in a file of its own hides all those in the settings.
fn find(folder: &Path, settings: &Settings) -> Result<(String, PathBuf), Error> {
    const NO_DEFAULT: &str = "none of the model's chat templates is named \"default\"";
    let others = folder.join(FOLDER);
    if let Some(path) =
        [others.join("default.jinja"), folder.join(FILE)].iter().find(|it| is_present(it))
    {
        return Ok((read(path)?, path.clone()));
    }
    let mut entries = others.read_dir().into_iter().flatten().flatten();
    if entries.any(|entry| entry.path().extension().is_some_and(|it| it == "jinja")) {
        return Err(bad(&others, NO_DEFAULT));
    }
    let (path, of_processors) = (folder.join(settings::FILE), folder.join("chat_template.json"));
    let template = match settings.get("chat_template") {
        Value::Null if is_present(&of_processors) => {
            let cause =
                format_args!("a tokenizer does not read this file: save its template as {FILE}");
            return Err(bad(&of_processors, cause));
        }
        Value::Null => return Err(bad(&path, "the model has no chat template")),
        Value::Array(all) => {
            all.iter().rfind(|it| it["name"] == "default").map(|it| &it["template"])
        }
        Value::Object(all) => all.get("default"),
        one => Some(one),
    };
    match template.ok_or_else(|| bad(&path, NO_DEFAULT))? {
        Value::String(template) => Ok((template.clone(), path)),
        _ => Err(bad(&path, "\"chat_template\" is not text")),
    }
}
