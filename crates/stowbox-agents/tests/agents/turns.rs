//! The command for a turn.

use stowbox_agents::{AgentKind, Error, Injection, TurnRequest};

use crate::support::{Scratch, plan_for};

#[test]
fn neither_the_prompt_nor_the_real_key_is_in_a_headless_command() {
    let scratch = Scratch::new();
    for kind in AgentKind::ALL {
        let plan = plan_for(kind, &Injection::default()).unwrap();
        let launch = plan
            .launch(
                &TurnRequest { prompt: "--the-task", ..TurnRequest::default() },
                &scratch.dir("home"),
            )
            .unwrap();
        assert_eq!(launch.stdin, b"--the-task");
        let files: Vec<_> =
            plan.files.iter().map(|file| String::from_utf8_lossy(&file.bytes)).collect();
        let seen = format!("{:?} {:?} {files:?}", launch.argv, launch.env);
        assert!(!seen.contains("the-task") && !seen.contains("the-real-key"));
    }
}

#[test]
fn context_that_changed_since_the_plan_goes_with_the_prompt() {
    let plan =
        plan_for(AgentKind::Claude, &Injection { context: "old".into(), ..Injection::default() })
            .unwrap();
    let stdin = |context| {
        let turn = TurnRequest { prompt: "task", context: Some(context), ..TurnRequest::default() };
        String::from_utf8(plan.launch(&turn, &Scratch::new().dir("home")).unwrap().stdin).unwrap()
    };
    assert_eq!(stdin("old"), "task");
    assert!(stdin("newer").starts_with("task\n") && stdin("newer").contains("\nnewer\n"));
}

#[test]
fn a_turn_that_cannot_work_is_refused_before_it_starts() {
    let (scratch, task) =
        (Scratch::new(), TurnRequest { prompt: "task", ..TurnRequest::default() });
    let long = "x".repeat(200_000);
    for kind in AgentKind::ALL {
        let plan = plan_for(kind, &Injection::default()).unwrap();
        let refusal = |turn| plan.launch(&turn, &scratch.dir("home")).unwrap_err();
        assert!(matches!(
            refusal(TurnRequest { resume: Some("gone"), ..task }),
            Error::NoConversation { .. }
        ));
        for turn in [
            TurnRequest { prompt: " ", ..task },
            TurnRequest { resume: Some("--help"), ..task },
            TurnRequest { model: Some("--help"), ..task },
            TurnRequest { model: Some("groq/x"), ..task },
            TurnRequest { prompt: &long, interactive: true, ..task },
        ] {
            assert!(matches!(refusal(turn), Error::Invalid { .. }));
        }
    }
}
