//! The examples under each `--help`.

use clap::Command;

/// A command with subcommands shows the first example of each.
const EXAMPLES: &[&str] = &[
    "offramp run",
    r#"offramp run HuggingFaceTB/SmolLM2-135M-Instruct --budget 25% --prompt "The capital of France is""#,
    r#"offramp run ./my-model --budget 6GiB --chat --prompt "Why is the sky blue?" --tokens 200"#,
    "offramp run ./my-model --memory 8GiB --prompt-file book.txt",
    r#"cat report.txt | offramp run ./my-model --system "Summarise this." --model-sampling"#,
    "offramp exec --memory 12GiB -- llama-server -m Qwen3-30B-A3B-Q4_K_M.gguf -c 8192",
    r#"offramp exec --budget 25% --report run.html -- llama-completion -m model.gguf -c 512 -p "Once""#,
    "offramp exec --budget 6GiB --stats stats.json -- python3 uses_llama_cpp.py",
    "offramp plan ./my-model --budget 25%",
    "offramp plan Qwen/Qwen3-32B --bits Q4_K_M --gpu 4090",
    "offramp plan model.gguf --host-memory 16GiB",
    "offramp plan mixture.gguf --host-memory 12GiB --expert-trace routing.jsonl",
    r#"offramp plan config.json --gpu "RTX 4090" --host-memory 64GiB --disk "NVMe Gen4" --report plan.html"#,
    "offramp plan trace.json --machine machine.json --timeline timeline.json",
    r#"offramp estimate --device "RTX 4090" --weight-bytes 4.9GB --layers 32"#,
    r#"offramp estimate --device "NVIDIA Prototype" --memory 24GiB --weight-bytes 4.9GB --layers 32"#,
    "offramp catalog h100 --sources",
    "offramp catalog --catalog our-hardware.json",
    "offramp calibrate",
    "offramp calibrate --folder /data/models --seconds 30",
    "offramp topo",
    "offramp topo --svg machine.svg",
    "offramp topo --path GPU0 NIC1",
    "nvidia-smi topo -m | offramp topo --from -",
    "offramp doctor",
    "offramp doctor --spill-folder /scratch",
    "offramp kv replay conversation.jsonl --capacity 1000,10000,50000",
    "zcat agents.jsonl.gz | offramp kv replay - --capacity 20000",
    "offramp experts replay routing.jsonl --capacity 600",
    "zcat routing.jsonl.gz | offramp experts replay - --capacity 1500",
    "offramp serve --listen 10.0.0.2:7471 --bytes 64GiB --token-file secret.txt",
    "offramp completions bash >> ~/.bash_completion",
    "offramp completions zsh > ${fpath[1]}/_offramp",
    "offramp completions fish | source",
];

pub(crate) fn attach(command: Command) -> Command {
    attach_below("", command)
}

fn attach_below(parents: &str, command: Command) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let first_of = |child: &Command| starting_with(format!("{path}{} ", child.get_name())).next();
    let lines: Vec<_> = match command.has_subcommands() {
        true => command.get_subcommands().filter_map(first_of).collect(),
        false => starting_with(path.clone()).collect(),
    };
    command
        .after_help(format!("Examples:\n  {}", lines.join("\n  ")))
        .mut_subcommands(|child| attach_below(&path, child))
}

fn starting_with(path: String) -> impl Iterator<Item = &'static str> {
    EXAMPLES.iter().copied().filter(move |line| format!("{} ", invocation(line)).starts_with(&path))
}

/// A line without what it is piped from or written to.
fn invocation(line: &str) -> &str {
    let piped = line.split(" | ").find(|part| part.starts_with("offramp ")).unwrap_or(line);
    piped.split_once(" >").map_or(piped, |(first, _)| first)
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::Cli;

    /// Checks the examples of `command` and of all below it, and returns how many it has seen.
    fn check(path: &[&str], command: &Command) -> usize {
        let path = [path, &[command.get_name()]].concat();
        let help = command.get_after_help().unwrap().to_string();
        for line in help.split('\n').skip(1) {
            let words = shlex::split(invocation(line.trim())).unwrap();
            assert!(words.iter().take(path.len()).eq(&path), "{path:?} has the example {line:?}");
            Cli::try_parse_from(words).map_err(|error| format!("{line}: {error}")).unwrap();
        }
        match command.has_subcommands() {
            true => command.get_subcommands().map(|child| check(&path, child)).sum(),
            false => help.lines().count() - 1,
        }
    }

    #[test]
    fn every_command_has_examples_and_each_is_shown_and_parses() {
        assert_eq!(check(&[], &attach(Cli::command())), EXAMPLES.len());
    }
}
