//! Runs the examples of README.md as they are printed, against the demo.

use std::process::Command;

use crate::harness::*;

/// Whether `output` holds the pieces of `printed` in order. The README cuts answers with `…`, and wraps them.
fn has_pieces(output: &str, printed: &str) -> Result<(), String> {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let (output, printed) = (squeezed(output), squeezed(printed));
    let rest = printed.split('…').try_fold(&output[..], |rest, piece| Some(rest.split_once(piece)?.1));
    rest.map(drop).ok_or(format!("got {output}, the README has {printed}"))
}

#[test]
fn the_readme_s_examples_give_its_answers() {
    let blocks = include_str!("../../README.md").split("```").skip(1).step_by(2);
    let blocks = Vec::from_iter(blocks.map(|block| block.split_once('\n').unwrap()));
    let (_, settings) = blocks.iter().find(|(language, _)| *language == "toml").unwrap();
    let stack = Stack::offline(toml::from_str(settings).unwrap());
    let target = stack.dir.path().join("target");
    std::fs::create_dir_all(target.join("debug")).unwrap();
    std::os::unix::fs::symlink(stack.binary.canonicalize().unwrap(), target.join("debug/tallyd")).unwrap();
    let mut demo = stack.start("demo --empty --write-config target/demo.toml");
    eventually(|| contains(&demo.log(), "temporary"));
    let shell = |script: &str| {
        let script = script.replace(":8080", &format!(":{}", stack.api.0));
        run(Command::new("sh").args(["-ec", &script]).current_dir(&stack.dir).env("no_proxy", "*"))
    };

    // An example is a script and what it prints. The opening one shows the orders that the next one sends.
    let examples = blocks.windows(2).filter(|pair| [pair[0].0, pair[1].0] == ["sh", ""]);
    let [ask, send, backfill] = Vec::from_iter(examples.map(|pair| (pair[0].1, pair[1].1)))[..] else {
        panic!("the README has an example that this test does not run")
    };
    for _ in 0..2 {
        has_pieces(&shell(send.0), send.1).unwrap();
        stack.catches_up();
        eventually(|| has_pieces(&shell(ask.0), ask.1));
    }
    eventually(|| has_pieces(&shell(backfill.0), backfill.1));
    demo.stop(libc::SIGINT);
}
