//! Finds the definitions in a file: JSON or YAML, alone or inside a SAM or CloudFormation template.

use serde_json::Value;

use super::place::{DefinitionError, Place, Read};

/// Twice what Step Functions takes.
const MAX_BYTES: usize = 2 << 20;
/// serde_json's own limit.
const MAX_DEPTH: usize = 128;

/// Calls `read` with each definition, and its name if it is in a template.
pub(super) fn for_each_definition(
    text: &str,
    mut read: impl FnMut(Option<&str>, &Place<'_>) -> Read<()>,
) -> Read<()> {
    let file = parse(text)?;
    let (root, is_template) =
        (Place::root(&file), file.get("Resources").is_some() && file.get("States").is_none());
    if !is_template {
        return read(None, &root);
    }
    let resources = root.field("Resources");
    for name in resources.names()? {
        let resource = resources.field(name);
        if !matches!(
            resource.field("Type").text(),
            Ok("AWS::Serverless::StateMachine" | "AWS::StepFunctions::StateMachine")
        ) {
            continue;
        }
        let [inline, as_text] =
            ["Definition", "DefinitionString"].map(|field| resource.field("Properties").field(field));
        if inline.is_present() {
            read(Some(name), &inline)?;
        } else if as_text.is_present() {
            let inside = |error: DefinitionError| DefinitionError {
                place: format!("{}, {}", as_text.pointer, error.place),
                ..error
            };
            let definition = parse(&text_of(as_text.value)).map_err(inside)?;
            read(Some(name), &Place { value: &definition, pointer: as_text.pointer })?;
        }
    }
    Ok(())
}

fn parse(text: &str) -> Read<Value> {
    if text.len() > MAX_BYTES {
        return Err(DefinitionError {
            place: "the definition".to_owned(),
            problem: "is over 2 MiB".to_owned(),
        });
    }
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with(['{', '[']) {
        return serde_json::from_str(text).map_err(|error| {
            let place = format!("line {} column {}", error.line(), error.column());
            DefinitionError {
                problem: format!("not JSON: {error}").replace(&format!(" at {place}"), ""),
                place,
            }
        });
    }
    // Without optimisation the parser's frames are so large that the permitted depth would overflow a usual stack.
    let parsed = std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, || parse_yaml(text));
        thread.ok()?.join().ok()
    });
    parsed.unwrap_or_else(|| {
        Err(DefinitionError {
            place: "the definition".to_owned(),
            problem: "the YAML parser could not run".to_owned(),
        })
    })
}

fn parse_yaml(text: &str) -> Read<Value> {
    // The budget counts what aliases expand to, so they get past neither limit.
    let budget = serde_saphyr::budget! { max_depth: MAX_DEPTH, max_total_scalar_bytes: MAX_BYTES, max_nodes: MAX_BYTES / 8 };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false, strict_booleans: true, local_tags_as_maps: true };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| DefinitionError {
        place: error
            .location()
            .map_or("the definition".to_owned(), |at| format!("line {} column {}", at.line(), at.column())),
        problem: format!("not YAML, or over the limits on size and depth: {error}"),
    })
}

/// The text that CloudFormation's `Sub` and `Join` would make, with a placeholder for what only a deployment knows.
fn text_of(value: &Value) -> String {
    let function = |name: &str| {
        value.get(format!("Fn::{name}")).or_else(|| value.get(format!("!{name}"))).or_else(|| value.get(name))
    };
    if let Some(template) = function("Sub") {
        return text_of(template.get(0).unwrap_or(template));
    }
    match function("Join").and_then(|join| Some((join[0].as_str()?, join[1].as_array()?))) {
        // The limit on size is checked on the result, and a separator is repeated between all the parts.
        Some((separator, parts)) if separator.len() <= 8 => {
            parts.iter().map(text_of).collect::<Vec<String>>().join(separator)
        }
        _ => value.as_str().unwrap_or("${unknown}").to_owned(),
    }
}
