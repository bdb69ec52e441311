//! The jobs file as a JSON Schema, so that editors complete and check it.
//!
//! It has the manual's spelling of each key and choice, though the reader takes others too.
//! What only the whole job or file can tell is left to `tickonce check`.

use serde_json::{Value, json};
use tickonce_core::keys::{self, Key, Kind};

use super::defaults::{OPT_OUT, can_be_default};
use super::{Keys, alert, lane, table, xxl_job};

pub fn schema() -> Value {
    let named = |what: &str, each| json!({ "description": what, "type": "object", "additionalProperties": each });
    let mut calendar = keys::calendar_keys();
    calendar.retain(|key| key.name != "name");
    let mut alert = only(&alert::KEYS);
    alert["properties"]["mail"] = only(&alert::MAIL_KEYS);
    alert["properties"]["webhook"] = only(&alert::WEBHOOK_KEYS);
    let mut executors = only(&xxl_job::SETTINGS);
    executors["properties"]["apps"] = named("What differs for an app.", only(&xxl_job::APP_KEYS));
    let mut job = object(keys::all());
    job["properties"][OPT_OUT] = json!({
        "description": "The keys of `[defaults]` that this job does without, or `true` for all.",
        "type": ["array", "string", "boolean"],
    });
    let mut defaults = only(&[]);
    for key in keys::all().iter().filter(|key| can_be_default(key)) {
        let mut property = property(key);
        // A job's own table may have the rest.
        property.remove("required");
        defaults["properties"][key.name] = property.into();
    }
    defaults["description"] = "Keys that each job has unless it says otherwise.".into();
    json!({
        // The newest that TOML editors know.
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "tickonce jobs file",
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "defaults": defaults,
            "jobs": named("The jobs, by name.", job),
            "lanes": named("Caps on how many runs go on at once.", object(&lane::keys())),
            "calendars": named("Times that jobs leave out.", object(&calendar)),
            "alerts": named("Whom to tell when jobs go wrong.", alert),
            "xxl_job": executors,
        },
    })
}

/// A table of which only the names of the keys are described.
fn only(names: &[&str]) -> Value {
    let properties = Value::from_iter(names.iter().map(|name| (*name, json!({}))));
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

fn object(keys: &[Key]) -> Value {
    let mut object = only(&[]);
    object["properties"] = keys.iter().map(|key| (key.name, property(key))).collect();
    let required = Vec::from_iter(
        keys.iter()
            .filter(|key| key.is_required)
            .map(|key| key.name),
    );
    if !required.is_empty() {
        object["required"] = required.into();
    }
    object
}

fn property(key: &Key) -> Keys {
    let text = || json!({ "type": "string" });
    // A number or a boolean stands for the text it was written as.
    let scalar = || json!({ "type": ["string", "number", "boolean"] });
    let one_or_many = |one: Value| json!({ "anyOf": [{ "type": "array", "items": one }, one] });
    let mut property = table(match key.kind {
        Kind::Flag => json!({ "type": "boolean" }),
        Kind::Duration(_) => json!({ "type": "string", "pattern": "[0-9] *[A-Za-z]" }),
        Kind::Number(least, most) => {
            json!({ "type": "integer", "minimum": least, "maximum": i64::try_from(most).ok() })
        }
        Kind::Choice(words) => json!({ "enum": words }),
        Kind::Time | Kind::Name(_) | Kind::JsonText(_) => text(),
        Kind::Text | Kind::Lines => scalar(),
        Kind::Names(_) => one_or_many(text()),
        Kind::Texts | Kind::Command => one_or_many(scalar()),
        Kind::Pairs => json!({ "type": "object", "additionalProperties": scalar() }),
        Kind::Json => json!({}),
        Kind::Table => object(&key.keys),
        Kind::Lock => json!({ "anyOf": [object(&key.keys), { "type": ["string", "boolean"] }] }),
        Kind::Calendars => one_or_many(json!({ "anyOf": [text(), object(&key.keys)] })),
    });
    let examples = (!key.example.is_null()).then_some([&key.example]);
    let notes = json!({ "description": key.help, "default": key.default, "examples": examples });
    property.append(&mut table(notes));
    property
}
