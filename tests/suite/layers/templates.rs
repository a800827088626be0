//! Definitions in YAML, and inside templates.

use relent_layers::step_functions::StateMachine;

const YAML: &str = "\
StartAt: Save
States:
  Save:
    Type: Task
    Resource: !GetAtt Saver.Arn
    Retry: &usual
      - ErrorEquals: [Busy]
        MaxAttempts: 4
    Next: No
  No: { Type: Task, Resource: '${Notifier}', Retry: *usual, End: true }
";
const JSON: &str =
    r#"{"StartAt": "A", "States": {"A": {"Type": "Task", "Resource": "${Arn}", "End": true}}}"#;

fn runs(machine: &StateMachine) -> Vec<u64> {
    machine.tasks().iter().map(|task| task.runs()).collect()
}

fn resource(name: &str, properties: &str) -> String {
    let properties: String = properties.lines().map(|line| format!("      {line}\n")).collect();
    format!("  {name}:\n    Type: AWS::Serverless::StateMachine\n    Properties:\n{properties}")
}

#[test]
fn yaml_reads_as_it_is_saved() {
    for text in [YAML.to_owned(), format!("\u{feff}---\r\n# A comment\r\n{}", YAML.replace('\n', "\r\n"))] {
        assert_eq!(runs(&StateMachine::parse(&text).unwrap()), [5, 5]);
    }
    let error = StateMachine::parse("States:\n  A: [\n").unwrap_err();
    assert!(error.place().starts_with("line "), "{error}");
}

#[test]
fn every_definition_in_a_template_is_found() {
    let template = [
        "Resources:\n  Queue: { Type: AWS::SQS::Queue }\n".to_owned(),
        resource("Inline", &format!("Definition:\n  {}", YAML.replace('\n', "\n  "))),
        resource(
            "Joined",
            &format!("DefinitionString: !Join ['', ['{}']]", JSON.replace("${Arn}", "', !Ref Arn, '")),
        ),
        resource("Substituted", &format!("DefinitionString: !Sub |\n  {JSON}")),
    ];
    let machines = StateMachine::parse_all(&template.concat()).unwrap();
    let found: Vec<_> = machines.iter().map(|machine| (machine.name().unwrap(), runs(machine))).collect();
    assert_eq!(found, [("Inline", vec![5, 5]), ("Joined", vec![1]), ("Substituted", vec![1])]);
    assert!(StateMachine::parse(&template.concat()).unwrap_err().to_string().contains("parse_all"));

    let elsewhere = format!("Resources:\n{}", resource("Machine", "DefinitionUri: machine.asl.json"));
    assert!(StateMachine::parse(&elsewhere).unwrap_err().to_string().contains("DefinitionUri"));
}

#[test]
fn aliases_get_past_neither_limit() {
    let chain = |first: &str, count: usize, next: fn(usize) -> String| {
        let links: String = (1..count).map(|at| format!("k{at}: &k{at} {}\n", next(at - 1))).collect();
        format!("{YAML}k0: &k0 {first}\n{links}")
    };
    StateMachine::parse(&chain("x", 100, |at| format!("[*k{at}]"))).unwrap();
    for text in [
        chain("x", 200, |at| format!("[*k{at}]")),
        chain("x", 40, |at| format!("[*k{at}, *k{at}]")),
        chain(&"x".repeat(100_000), 30, |_| "*k0".to_owned()),
        format!("{YAML}deep: {}{}", "[".repeat(200), "]".repeat(200)),
        format!("{YAML}# {}", "x".repeat(2 << 20)),
    ] {
        let error = StateMachine::parse(&text).unwrap_err().to_string();
        assert!(error.contains("limits") || error.contains("2 MiB"), "{error}");
    }
}
