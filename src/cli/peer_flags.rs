//! Lists the flags of vLLM's benchmark, AIPerf and GuideLLM, with what to write here in their place.

/// Flags of other tools that have one replacement.
struct PeerFlags {
    /// The flags, with spaces between them.
    theirs: &'static str,
    advice: &'static str,
}

const PEER_FLAGS: &[PeerFlags] = &[
    PeerFlags {
        theirs: "--base-url --target --host --port -u",
        advice: "use `--url`, as in `--url http://127.0.0.1:8000`",
    },
    PeerFlags {
        theirs: "--endpoint --endpoint-type --custom-endpoint --backend --backend-type --request-type",
        advice: "end `--url` in the route, as in `--url http://127.0.0.1:8000/v1/completions`; the default is chat",
    },
    PeerFlags { theirs: "--served-model-name --model-names -m", advice: "use `--model`" },
    PeerFlags {
        theirs: "--api-key",
        advice: "put the key in an environment variable, and name that with `--api-key-env`",
    },
    PeerFlags { theirs: "--header -H", advice: "use `--set target.headers.NAME=VALUE`" },
    PeerFlags { theirs: "--processor", advice: "use `--tokenizer`" },
    PeerFlags {
        theirs: "--dataset-name --dataset-path --input-file --public-dataset",
        advice: "use `--dataset` with a file or a name; without it, the prompts are made up",
    },
    PeerFlags {
        theirs: "--data",
        advice: "use `--input-tokens` and `--output-tokens` for made-up prompts, or `--dataset` with a file or a name",
    },
    PeerFlags {
        theirs: "--random-input-len --input-len --isl --synthetic-input-tokens-mean --prompt-input-tokens-mean",
        advice: "use `--input-tokens`",
    },
    PeerFlags {
        theirs: "--random-output-len --output-len --sharegpt-output-len --osl --output-tokens-mean --max-tokens",
        advice: "use `--output-tokens`",
    },
    PeerFlags {
        theirs: "--max-concurrency",
        advice: "use `--concurrency`; to cap the requests in flight at a `--rate`, use `--set load.max_concurrency=N`",
    },
    PeerFlags { theirs: "--request-rate", advice: "use `--rate`; in place of a rate of `inf`, use `--concurrency`" },
    PeerFlags {
        theirs: "--rate-type --profile",
        advice: "use `--concurrency` for a number of streams, or `--rate` for requests a second",
    },
    PeerFlags { theirs: "--burstiness", advice: "use `--rate` with `--set load.arrival.burstiness=N`" },
    PeerFlags { theirs: "--num-prompts --request-count --num-requests --max-requests", advice: "use `--requests`" },
    PeerFlags { theirs: "--benchmark-duration --max-seconds", advice: "use `--duration`, as in `--duration 30s`" },
    PeerFlags { theirs: "--num-warmups --warmup-request-count", advice: "use `--set load.warmup=N`" },
    PeerFlags { theirs: "--seed --random-seed", advice: "use `--set seed=N`" },
    PeerFlags { theirs: "--temperature", advice: "use `--set request.temperature=N`" },
    PeerFlags { theirs: "--extra-body --extra-inputs", advice: "use `--set request.extra_body.FIELD=VALUE`" },
    PeerFlags { theirs: "--goodput", advice: "set the limits of the `slo`, as in `--set slo.ttft_ms=500`" },
    PeerFlags { theirs: "--ignore-eos --streaming", advice: "remove it, as that is the default" },
    PeerFlags {
        theirs: "--save-result --result-dir --artifact-dir --output-path --output-dir",
        advice: "a run always saves its results, in the folder that `--out` names",
    },
];

/// Returns what to write in place of another tool's flag.
pub fn advice_for(flag: &str) -> Option<&'static str> {
    // vLLM also takes its flags with underscores.
    let flag = flag.replace('_', "-");
    PEER_FLAGS.iter().find(|flags| flags.theirs.split(' ').any(|theirs| theirs == flag)).map(|flags| flags.advice)
}
