use offramp_model::ErrorKind;
use serde_json::{from_value, json};

use crate::{Renderer, conclude, reference};

const HI: &[(&str, &str)] = &[("user", "hi")];

#[test]
fn templates_render_as_in_transformers() {
    let mut file = reference("templates.json");
    let conversations: Vec<Vec<(String, String)>> =
        from_value(file["conversations"].take()).unwrap();
    let cases: Vec<(String, usize, Option<String>)> = from_value(file["cases"].take()).unwrap();
    let renderer = Renderer::new(file["tokens"].take());
    let (mut differences, mut refusals) = (Vec::new(), Vec::new());
    for (template, conversation, wanted) in &cases {
        let turns: Vec<_> =
            conversations[*conversation].iter().map(|(a, b)| (&**a, &**b)).collect();
        match (renderer.render(template, &turns), wanted) {
            (Ok(got), Some(wanted)) if got == *wanted => {}
            (Err(_), None) => {}
            (Err(error), _) if error.kind() == ErrorKind::Unsupported => {
                refusals.push(error.to_string())
            }
            (got, _) => differences.push(format!("{template:?}\n  got {got:?}\n  not {wanted:?}")),
        }
    }
    conclude(cases.len(), &differences, &refusals);
}

#[test]
fn a_template_is_told_the_local_date() {
    let today = || jiff::Zoned::now().strftime("%d %b %Y, %H").to_string();
    let template = "{{ strftime_now('%d %b %Y, %H') if strftime_now is defined else 'long ago' }}";
    let (before, got) = (today(), Renderer::new(json!({})).render(template, HI).unwrap());
    assert!(got == before || got == today(), "{got}");
}

#[test]
fn a_message_stays_text_in_a_template_saved_on_windows() {
    let template = "\u{feff}{{ bos_token }}\r\n  {% for turn in messages %}\r\n{{ turn.content }}\r\n  {% endfor %}\r\n";
    let turns = [("system", "{{ 1 + 1 }}\r"), ("user", "<b>")];
    let got = Renderer::new(json!({"bos_token": "<s>"})).render(template, &turns);
    assert_eq!(got.unwrap(), "<s>\n{{ 1 + 1 }}\r\n<b>\n");
}

#[test]
fn a_failure_names_the_file_the_line_and_the_cause() {
    use ErrorKind::{InvalidData, InvalidRequest, Unsupported};
    let renderer = Renderer::new(json!({}));
    for (template, kind, cause) in [
        ("\n{{ raise_exception('no \\x1b[2J') }}", InvalidData, r#"line 2: "no \u{1b}[2J""#),
        ("\n\n{% endif %}", InvalidData, "line 3: "),
        ("{% include 'other' %}", InvalidData, "include"),
        ("{{ [].append(1) }}", InvalidData, "\"append\""),
        ("{{ namespace(_a=1) }}", InvalidData, "\"_a\""),
        ("{{ 'a' | wordwrap }}", Unsupported, "\"wordwrap\""),
        ("{{ 'a'.swapcase() }}", Unsupported, "\"swapcase\""),
        ("{% for a in [1] %}{{ tools }}{% endfor %}{% set tools = 1 %}", Unsupported, "\"tools\""),
        ("{{ lipsum() }}", Unsupported, "\"lipsum\""),
        ("{{ 2 ** 64 }}", Unsupported, "64 bits"),
        ("{% set a = [1] | select %}{{ a | list }}{{ a | list }}", Unsupported, "second use"),
    ] {
        let error = renderer.render(template, HI).unwrap_err();
        let message = error.to_string();
        assert!(message.contains("chat_template.jinja") && message.contains(cause), "{message}");
        assert_eq!(error.kind(), kind, "{message}");
    }
    assert_eq!(renderer.render("a", &[]).unwrap_err().kind(), InvalidRequest);
}
