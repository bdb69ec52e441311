//! The jobs file's JSON Schema, judged by a validator of another's making.

use serde_json::Value;

/// As an editor sees it, to which a TOML time is text.
fn json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(json).collect(),
        toml::Value::Table(table) => {
            (table.into_iter().map(|(key, value)| (key, json(value)))).collect()
        }
        other => serde_json::to_value(other).unwrap(),
    }
}

/// Gives what the schema has against a jobs file.
pub(crate) fn validator() -> impl Fn(&str) -> Result<(), String> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler
        .add_resource("urn:jobs", tickonce_file::schema())
        .unwrap();
    // This also checks the schema against that of its draft.
    let schema = compiler.compile("urn:jobs", &mut schemas).unwrap();
    move |file| {
        let file = json(toml::Value::Table(file.parse().unwrap()));
        (schemas.validate(&file, schema)).map_err(|error| format!("{error:#}"))
    }
}

#[test]
fn the_starter_file_and_the_demo_fit_the_schema() {
    let validate = validator();
    let starter = include_str!("../../../crates/tickonce-cli/src/starter.toml");
    let examples = starter.replace("\n#", "\n").replace("\n ", "\n# ");
    assert!(examples.contains("\n[alerts.ops]"));
    let demo = include_str!("../../../crates/tickonce-web/browser/demo.toml");
    for file in [starter, &examples, demo] {
        assert_eq!(validate(file), Ok(()));
    }
}

#[test]
fn the_schema_refuses_what_an_editor_should_underline() {
    let validate = validator();
    for (line, place) in [
        ("timout = '1m'", "timout"),
        ("timeout = 30", "/timeout"),
        ("timeout = '30'", "/timeout"),
        ("overlap = 'que'", "/overlap"),
        ("shards = 101", "/shards"),
        ("retry = { backoff = '1s' }", "attempts"),
        ("lock = { tll = '1s' }", "tll"),
        ("except = [{ days = [] }]", "days"),
        ("[lanes.heavy]", "limit"),
        ("[alerts.ops]\nmail.too = 'a'", "too"),
    ] {
        let refusal = validate(&format!("[jobs.a]\nevery = '1h'\n{line}")).unwrap_err();
        assert!(refusal.contains(place), "{line}: {refusal}");
    }
}
