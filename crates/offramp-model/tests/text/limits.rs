//! A template's time, memory and stack are bounded. A test's thread has a stack of 2 MiB.

use serde_json::json;

use crate::Renderer;

fn assert_refused(limit: &str, templates: impl IntoIterator<Item = String>) {
    let renderer = Renderer::new(json!({}));
    for template in templates {
        let got = renderer.render(&template, &[("user", "hi")]).map(|text| text.len());
        assert!(
            got.as_ref().is_err_and(|it| it.to_string().contains(limit)),
            "{template:.200}: {got:?}"
        );
    }
}

/// Applies `step` to `n.v` again and again.
fn repeated(start: &str, step: &str) -> String {
    format!(
        "{{% set n = namespace(v={start}) %}}{{% for i in range(9999) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    )
}

/// Leaves little to spend, so that each case is quick.
const SPEND: &str = "{% set _ = 'x' * 60000000 %}";

#[test]
fn no_single_step_makes_a_huge_value() {
    let expressions = [
        "'x' * 10 ** 12",
        "[1] * 10 ** 12",
        "10 ** 12 * (1, 2)",
        "big | replace('x', big)",
        "big.replace('', big)",
        "big.join(['a'] * 99999)",
        "range(99999) | join(big)",
        "([big] * 9999) | join",
        "[big] * 9999",
        "([big] * 9999) | tojson",
        "([big] * 9999) | map('upper') | list",
        "([[1] * 9999] * 9999) | sum(start=[])",
        "big | list",
        "big.split('x')",
        "[[1]] | tojson(indent=10 ** 12)",
        "range(9999) | list | tojson(separators=(big, big))",
        "'a\\nb' | indent(10 ** 12)",
        "('a\\n' * 9999) | indent(big)",
        "'a' | center(10 ** 12)",
        "'a'.zfill(10 ** 12)",
        "'%999999999999s' % 'a'",
        "'%999999999999999999999999d' | format(1)",
        "'{:>999999999999}'.format(1)",
        "('{0}' * 9999).format(big)",
        "[1] | batch(10 ** 12, 0) | list",
        "strftime_now('%c' * 10 ** 6)",
    ];
    let template = |it| format!("{SPEND}{{% set big = 'x' * 500000 %}}{{{{ {it} }}}}");
    assert_refused("64 MiB of work", expressions.map(template));
    assert_refused("100000 items", ["{{ range(10 ** 12) | list }}".into()]);
}

#[test]
fn growth_and_time_add_up_to_the_limit() {
    let shared = "{% set n = namespace(a=1, b=1) %}{% for i in range(60) %}\
        {% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}";
    let templates = [
        repeated("'x'", "n.v ~ n.v"),
        repeated("'x'", "n.v + n.v"),
        repeated("[1]", "n.v + n.v"),
        repeated("'\"'", "n.v | tojson"),
        repeated("'x' * 99999", "n.v | upper"),
        repeated("'x' * 99999", "n.v if 'y' not in n.v"),
        repeated("range(9999) | list", "n.v | reverse | sort"),
        repeated("0", "range(9999) | unique"),
        format!("{shared}{{{{ n.a }}}}"),
        format!("{shared}{{{{ n.a == n.b }}}}"),
        "{% macro m(s) %}{{ m(s ~ s) }}{% endmacro %}{{ m('x') }}".into(),
        "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(30) }}".into(),
        "{% set n = namespace(v='x') %}{% for i in range(99) %}{% set n.v %}{{ n.v }}{{ n.v }}{% endset %}{% endfor %}".into(),
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".into(),
    ];
    assert_refused("64 MiB of work", templates.map(|it| format!("{SPEND}{it}")));
    assert_refused("output passed the limit of 1 MiB", ["{{ 'x' * 2000000 }}".into()]);
    assert_refused("larger than the limit of 1 MiB", ["x".repeat(2 << 20)]);
}

#[test]
fn nothing_overflows_the_stack() {
    assert_refused(
        "64 levels",
        ["[n.v]", "{'k': n.v}", "[n.v] | map('list')"].map(|it| repeated("[]", it)),
    );
    let recursions = [
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
        "{% macro m() %}{% call m() %}{% endcall %}{{ caller }}{% endmacro %}{{ m() }}",
        "{% macro m() %}{% filter trim %}{% set a %}{% with a = m() %}{% endwith %}{% endset %}{% endfilter %}{% endmacro %}{{ m() }}",
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% set n = namespace(l=0) %}{% for a in range(999) if not n.l or n.l.length %}{% set n.l = loop %}{% endfor %}",
        "{{ 'a' | map(*['map'] * 999) }}",
    ];
    assert_refused("300 levels", recursions.map(str::to_owned));
    let chains = |count| {
        [
            format!("{{{{ {}a }}}}", "not ".repeat(count)),
            format!("{{{{ {}1 }}}}", "- ".repeat(count)),
            format!("{{{{ 1{} }}}}", "+1".repeat(count)),
            format!("{{{{ 1{} }}}}", "|abs".repeat(count)),
            format!("{{{{ {}1 }}}}", "1 if a else ".repeat(count)),
            format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(count)),
        ]
    };
    assert_refused("200 chained", chains(50_000));
    assert_refused("200 chained", [format!("{{% set {} %}}", "(".repeat(50_000))]);
    assert_refused(
        "50 nested blocks",
        ["{% if a %}", "{% set a | d(b=1) %}"].map(|it| it.repeat(999)),
    );
    let brackets =
        |count| format!("{{{{ {}{}a }}}}", "[".repeat(count), "not ".repeat(195 - count));
    assert_refused("recursion", [brackets(195)]);
    assert_refused("unexpected", [brackets(72), "{% call a() %}".repeat(48) + &brackets(48)]);
    // Just inside the limits, and inside as many blocks as there may be.
    let renderer = Renderer::new(json!({}));
    for chain in chains(195) {
        renderer.render(&chain, &[("user", "")]).unwrap();
        for (open, close) in
            [("{% for a in b %}", "{% endfor %}"), ("{% call a() %}", "{% endcall %}")]
        {
            let nested =
                ["{% if a %}", &open.repeat(48), &chain, &close.repeat(48), "{% endif %}"].concat();
            assert_eq!(renderer.render(&nested, &[("user", "")]).unwrap(), "");
        }
    }
    // Namespaces may form long chains and cycles.
    let cycle = repeated("0", "namespace(next=n.v, root=n)") + "{{ n.v.root == n }}";
    assert_eq!(renderer.render(&cycle, &[("user", "")]).unwrap(), "True");
}

#[test]
fn the_limits_grow_with_the_conversation() {
    let renderer = Renderer::new(json!({}));
    let template = "{% for i in range(8) %}{% set _ = '<' + messages[0].content + '>' %}{% endfor %}\
        {{ messages[0].content | length }}";
    let long = "word ".repeat(2 << 20);
    assert_eq!(renderer.render(template, &[("user", &long)]).unwrap(), "10485760");
    let long = &long[..1_100_000];
    assert!(renderer.render("{{ messages[0].content }}", &[("user", long)]).unwrap() == long);
}
