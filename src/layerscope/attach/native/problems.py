"""What the report says of each problem that the shim can meet."""

_SENTENCES = {
    "ort_version": (
        "ONNX Runtime {} is not a version that layerscope knows, so its calls were passed through "
        "unrecorded. Use a release from 1.12 on, or upgrade layerscope."
    ),
    "llama_version": (
        "{} is not a build of llama.cpp that layerscope knows, so its calls were passed through unrecorded. "
        "Use a build from June 2025 on, or upgrade layerscope."
    ),
    "ggml_layout": (
        "There are no layer times: this build of ggml lays out its {} in a way that layerscope does not "
        "know. Upgrade layerscope."
    ),
    "hidden_nodes": (
        "There are no times for single layers: this build of llama.cpp binds ggml's inner calls when it is "
        "linked. Build it without -Bsymbolic-functions and link-time optimisation."
    ),
    "second_engine": "The program loaded a second copy of an engine, {}. Only the first was recorded.",
    "old_ort": (
        "Layer times are from its first runs only, since ONNX Runtime {} cannot profile later ones. Use "
        "version 1.25 or later, or take more of the first runs with --layer-runs."
    ),
    "run_options": (
        "Runs that are given RunOptions have layer times only if they are among the first. Pass null "
        "options, or take more of the first runs with --layer-runs."
    ),
    "run_async": "Inferences that were started with RunAsync were not recorded. Use Run to profile them.",
    "no_room": (
        "Layer times may be missing: there was no room for the engine's profile. Set TMPDIR to a folder "
        "with 128 MB free, and check ulimit -f."
    ),
    "no_channel": (
        "Process {} was not recorded: there was no room for its buffer. Set TMPDIR to a folder with 128 MB "
        "free, and check ulimit -f."
    ),
    "shared_descriptors": (
        "Layer times may be missing: this system does not let a thread have file descriptors of its own, "
        "which the engine's profiler needs to be safe. Use Linux 5.9 or later, or allow the unshare call."
    ),
}


def explain(problem: str, detail: object = "") -> str:
    return _SENTENCES[problem].format(detail)
