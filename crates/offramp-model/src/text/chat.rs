//! Chat templates, rendered as transformers renders them.

use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};

use super::{bad, read};
use crate::Error;

/// A template is a program from a download, so its running time is bounded.
const MAX_INSTRUCTIONS: u64 = 1_000_000;

pub(super) fn render(folder: &Path, message: &str) -> Result<String, Error> {
    let (settings_path, own_file) =
        (folder.join("tokenizer_config.json"), folder.join("chat_template.jinja"));
    let settings: Value = match own_file.exists() && !settings_path.exists() {
        true => Value::Null,
        false => serde_json::from_str(&read(&settings_path)?)
            .map_err(|cause| bad(&settings_path, cause))?,
    };
    let (template, path) = match own_file.exists() {
        true => (read(&own_file)?, own_file),
        false => {
            let listed = settings["chat_template"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|entry| entry["name"] == "default");
            let template =
                listed.map_or(&settings["chat_template"], |entry| &entry["template"]).as_str();
            (
                template
                    .ok_or_else(|| bad(&settings_path, "the model has no chat template"))?
                    .to_owned(),
                settings_path,
            )
        }
    };
    let token = |name: &str| {
        settings[name].as_str().or(settings[name]["content"].as_str()).unwrap_or_default()
    };
    let context = json!({
        "messages": [{"role": "user", "content": message}],
        "add_generation_prompt": true,
        "bos_token": token("bos_token"),
        "eos_token": token("eos_token"),
    });
    // Jinja reads every line ending as a line feed.
    run(&template.replace("\r\n", "\n"), context)
        .map_err(|cause| bad(&path, format_args!("the chat template failed: {cause}")))
}

fn run(template: &str, context: Value) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(MAX_INSTRUCTIONS));
    environment.add_function("raise_exception", |reason: String| {
        Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, reason))
    });
    environment.render_str(template, Serde(context))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(files: &[(&str, &str)]) -> Result<String, Error> {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        render(folder.path(), " {{ 1 + 1 }} <b>")
    }

    #[test]
    fn the_message_stays_text_wherever_the_template_is_kept() {
        let template = "{{ bos_token }}\n  {% for turn in messages %}\n{{ turn.content.strip() }}\n  {% endfor %}\n";
        let inline = json!({"bos_token": "<s>", "chat_template": template}).to_string();
        let listed = json!({"bos_token": {"content": "<s>"}, "chat_template": [{"name": "default", "template": template}]}).to_string();
        let saved_on_windows = format!("\u{feff}{}", template.replace('\n', "\r\n"));
        for files in [
            &[("tokenizer_config.json", inline.as_str())][..],
            &[("tokenizer_config.json", &listed)],
            &[
                ("tokenizer_config.json", r#"{"bos_token": "<s>"}"#),
                ("chat_template.jinja", &saved_on_windows),
            ],
        ] {
            assert_eq!(rendered(files).unwrap(), "<s>\n{{ 1 + 1 }} <b>\n");
        }
    }

    #[test]
    fn a_missing_refusing_or_endless_template_is_an_error() {
        let endless =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        for (file, text, cause) in [
            ("tokenizer_config.json", "{}", "no chat template"),
            (
                "chat_template.jinja",
                "{{ raise_exception('needs a system turn') }}",
                "needs a system turn",
            ),
            ("chat_template.jinja", endless, "fuel"),
        ] {
            let message = rendered(&[(file, text)]).unwrap_err().to_string();
            assert!(message.contains(file) && message.contains(cause), "{message}");
        }
    }
}
