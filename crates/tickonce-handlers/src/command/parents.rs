//! What a command is told of the parents' runs that it answers.

use serde_json::{Map, Value, json};
use tickonce::RunContext;

/// Linux refuses to start a program with a variable of more than 128 KiB.
const BYTES: usize = 96 * 1024;

/// By each parent's name. One that cannot be given has only an `error`, since most commands never look.
pub(super) async fn describe(cx: &RunContext) -> Value {
    let (mut all, mut room) = (Map::new(), BYTES);
    for name in cx.parents() {
        let parent = match cx.parent(name).await {
            Ok(Some(run)) => json!({
                "run": run.id(), "due": run.due(), "payload": run.payload(), "result": run.result(),
            }),
            Ok(None) => continue,
            Err(error) => json!({ "error": error.to_string() }),
        };
        let parent = match room.checked_sub(parent.to_string().len()) {
            Some(left) => {
                room = left;
                parent
            }
            None => json!({ "error": "too large beside the other parents" }),
        };
        all.insert(name.into(), parent);
    }
    all.into()
}
