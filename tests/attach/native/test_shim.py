"""The shim itself: what it relies on, what it does with what it does not know, and its memory safety."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from layerscope.attach.native import channel, ort, ort_library, preload, recording

from support.native import build_ort_app, compile_c, engine_file, linking, ort_headers

SOURCES = Path(preload.__file__).parent / "shim"
BENCH = ("-t", 1, "-p", 8, "-n", 8, "-r", 1, "-o", "csv")


def c_program(name, text, *flags):
    Path(f"{name}.c").write_text(text)
    return compile_c(name, f"{name}.c", *flags)


def values_of(name, header, expressions, *flags):
    lines = "".join(f'printf("%ld\\n", (long)({each}));\n' for each in expressions)
    text = f"{header}\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{\n{lines}}}\n"
    return list(map(int, subprocess.check_output([c_program(name, text, *flags)]).split()))


def use_shim(monkeypatch, sources, *flags):
    shim = compile_c("shim.so", "-shared", "-fPIC", "-fvisibility=hidden", *flags, *sources.glob("*.c"))
    monkeypatch.setattr(recording, "find_shim", lambda: shim)


def test_onnx_runtimes_slots_and_types_are_as_in_its_header():
    header = (ort_headers() / "onnxruntime_c_api.h").read_text()
    ours = {
        name: int(slot)
        for slot, name in re.findall(r"X\((\d+), \w+, (\w+),", (SOURCES / "ort.h").read_text())
    }
    # These came after the header's release. The test of a newer engine calls the first.
    newer = {name for name in ours if name not in header}
    assert newer <= {"RunOptionsEnableProfiling", "RunOptionsDisableProfiling"}
    slots = [each for each in (*ours.items(), *ort_library.SLOTS.items()) if each[0] not in newer]
    types = {"FLOAT": "float32", "INT64": "int64", "STRING": "object", "BFLOAT16": "bfloat16", "INT4": "int4"}
    wanted = [f"offsetof(OrtApi, {name}) / sizeof(void *)" for name, _ in slots]
    wanted += [f"ONNX_TENSOR_ELEMENT_DATA_TYPE_{name}" for name in types]
    real = values_of("slots", "#include <onnxruntime_c_api.h>", wanted, f"-I{ort_headers()}")
    assert real == [slot for _, slot in slots] + list(map(ort.ELEMENT_TYPES.index, types.values()))


def test_llama_cpps_layouts_are_as_in_its_headers():
    fields = {
        ("Tensor", "struct ggml_tensor"): "type ne op src name",
        ("Plan", "struct ggml_cplan"): "abort_callback abort_callback_data",
        ("Batch", "struct llama_batch"): "n_tokens token embd pos n_seq_id seq_id logits",
    }
    by_value = [
        ("Tensor", "struct ggml_tensor"),
        ("Batch", "llama_batch"),
        ("ModelParameters", "struct llama_model_params"),
    ]

    def wanted(side):
        offsets = [
            f"offsetof({pair[side]}, {name})" for pair, names in fields.items() for name in names.split()
        ]
        return offsets + [f"sizeof({pair[side]})" for pair in by_value]

    ours = values_of("ours", '#include "llama_cpp.h"', wanted(0), f"-I{SOURCES}")
    real = values_of("real", "#include <llama.h>", wanted(1), f"-I{engine_file('include/llama.h').parent}")
    assert ours[:-2] == real[:-2]
    assert all(room >= size for room, size in zip(ours[-2:], real[-2:], strict=True))


def test_python_and_c_agree_on_the_messages():
    engine_file("include")
    layouts = {"Run": channel.RUN, "Step": channel.STEP, "Sequence": channel.SEQUENCE, "Event": channel.EVENT}
    layouts |= {"GraphTensor": channel.GRAPH_TENSOR, "Usage": channel.USAGE}
    expected = {f"sizeof({name})": dtype.itemsize for name, dtype in layouts.items()}
    for name, dtype in layouts.items():
        expected |= {
            f"offsetof({name}, {field})": at for field, (_, at) in dtype.fields.items() if field != "totals"
        }
    expected |= {f"MESSAGE_{kind.name}": kind.value for kind in channel.MessageKind}
    assert values_of("messages", '#include "messages.h"', expected, f"-I{SOURCES}") == list(expected.values())


def test_it_exports_only_the_functions_that_it_wraps():
    engine_file("include")
    listing = subprocess.check_output(["nm", "-D", "--defined-only", preload.find_shim()], text=True)
    names = [line.split()[-1] for line in listing.splitlines()]
    assert "OrtGetApiBase" in names
    assert [each for each in names if not re.match("OrtGetApiBase$|dlsym$|llama_|ggml_|_", each)] == []


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_under_sanitizers(record, monkeypatch, cnn, q8, sanitizer):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    app = build_ort_app("app", *flags)
    Path("decode.c").write_text(DECODING_THREADS)
    decoder = compile_c("decode", "decode.c", f"-I{engine_file('include')}", *flags, *linking("llama"))
    # ThreadSanitizer cannot start where the kernel randomises more address bits than it expects.
    fixed_addresses = ("setarch", "--addr-no-randomize")
    use_shim(monkeypatch, SOURCES, *flags, "-Wall", "-Wextra", "-Werror")
    # The engines are not instrumented, so their own synchronisation is invisible.
    Path("ignored").write_text("".join(f"called_from_lib:{name}\n" for name in ENGINE_LIBRARIES))
    monkeypatch.setenv("TSAN_OPTIONS", "suppressions=ignored")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    commands = {
        (app, cnn, "sessions=2", "threads=4", "binding", "batches=3", "runs=30"): [60, 60],
        (app, cnn, "runs=6", "fork=serve", "exec"): [6, 7, 12],
        (decoder, q8): [40],
    }
    preloading = f'LD_PRELOAD="{Path("shim.so").absolute()}" exec "$@"'
    for command, inferences in commands.items():
        with monkeypatch.context() as patch:
            # Only a program that has the sanitizer's runtime can load this shim.
            original = recording.shim_environment
            patch.setattr(recording, "shim_environment", lambda *a, f=original: f(*a) | {"LD_PRELOAD": ""})
            recorded = record(*fixed_addresses, "sh", "-c", preloading, "sh", *command)
        assert (recorded.status, recorded.err) == (0, ""), recorded.err
        assert sorted(each["inferences"] for each in recorded.summary["networks"]) == inferences
        assert any(each["layers"] for each in recorded.summary["networks"])


ENGINE_LIBRARIES = ("libonnxruntime.so", "libllama.so", "libggml-base.so", "libggml-cpu.so")
DECODING_THREADS = """
#include <llama.h>
#include <pthread.h>

static void quiet(enum ggml_log_level level, const char *text, void *data) {}

static void *decode(void *context) {
    for (llama_token token = 0; token < 20; token++) llama_decode(context, llama_batch_get_one(&token, 1));
    return NULL;
}

int main(int count, char **arguments) {
    llama_log_set(quiet, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_threads = parameters.n_threads_batch = 1;
    struct llama_context *contexts[2];
    pthread_t threads[2];
    for (int at = 0; at < 2; at++) contexts[at] = llama_init_from_model(model, parameters);
    for (int at = 0; at < 2; at++) pthread_create(&threads[at], NULL, decode, contexts[at]);
    for (int at = 0; at < 2; at++) pthread_join(threads[at], NULL), llama_free(contexts[at]);
    llama_model_free(model);
}
"""


@pytest.mark.parametrize(
    ("ours", "changed", "structure"),
    [
        ("padding[8]", "padding[24]", "ggml_tensor"),
        ("void *threadpool;", "void *threadpool, *more;", "ggml_cplan"),
    ],
)
def test_an_unknown_layout_gives_latency_without_layers(record, monkeypatch, q8, ours, changed, structure):
    sources = Path(shutil.copytree(SOURCES, "sources"))
    (sources / "llama_cpp.h").write_text((SOURCES / "llama_cpp.h").read_text().replace(ours, changed))
    use_shim(monkeypatch, sources)
    recorded = record(engine_file("bin/llama-bench"), "-m", q8, *BENCH)
    assert (recorded.status, recorded.network["inferences"], recorded.network["layers"]) == (0, 11, [])
    assert f"lays out its {structure} in a way" in recorded.text


UNKNOWN_ENGINES = {
    "ONNX Runtime 2.0.0 is not a version": (
        'static const char *version(void) { return "2.0.0"; }\n'
        "static void *base[] = {0, version};\n"
        "void **OrtGetApiBase(void) { return base; }\n"
        "int answer(void) { return OrtGetApiBase() == base ? 42 : 1; }\n"
    ),
    "is not a build of llama.cpp": (
        "typedef struct { long fields[9]; } Batch;\n"
        "int llama_decode(void *context, Batch batch) { return batch.fields[8]; }\n"
        'int answer(void) { return llama_decode("", (Batch){.fields[8] = 42}); }\n'
    ),
}


@pytest.mark.parametrize(("message", "source"), UNKNOWN_ENGINES.items(), ids=["onnxruntime", "llama.cpp"])
def test_an_unknown_version_is_passed_through_and_reported(record_unharmed, message, source):
    engine_file("include")
    library = c_program("libengine.so", source, "-shared", "-fPIC")
    recorded = record_unharmed(
        c_program("app", "int answer(void); int main(void) { return answer(); }", library)
    )
    assert recorded.status == 42
    assert message in recorded.text


def test_the_users_preload_still_works_and_finds_the_next_library(record_unharmed, monkeypatch, app, cnn):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int fflush(FILE *file) {
            if (file == stdout) fputs("preloaded\\n", stdout);
            return ((int (*)(FILE *))dlsym(RTLD_NEXT, "fflush"))(file);
        }
    """
    monkeypatch.setenv("LD_PRELOAD", str(c_program("own.so", source, "-shared", "-fPIC")))
    recorded = record_unharmed(app, cnn, runs=0)
    assert "preloaded" in recorded.out
    assert recorded.network["inferences"] == 40


def test_a_program_that_looks_for_an_engine_does_not_find_the_shim(record_unharmed):
    engine_file("include")
    source = '#include <dlfcn.h>\nint main(void) { return dlsym(0, "llama_decode") || !dlerror() ? 1 : 5; }'
    assert record_unharmed(c_program("app", source)).status == 5


def test_a_limit_on_file_sizes_costs_the_profile_and_not_the_program(record_unharmed, app, cnn):
    recorded = record_unharmed("sh", "-c", f"ulimit -f 64; exec {app} {cnn}")
    assert (recorded.status, recorded.summary["complete"]) == (0, False)
    assert "no room for its buffer" in recorded.text


@pytest.mark.parametrize(
    ("text", "flags", "advice"),
    [
        ("", [], "No process used Python or an engine"),
        ("", ["-static"], "app is linked statically"),
        ("session.disable_prepacking", [], "app has ONNX Runtime linked in statically"),
        ("general.quantization_version", [], "app has llama.cpp linked in statically"),
    ],
)
def test_a_program_that_gives_nothing_is_explained(record_unharmed, text, flags, advice):
    engine_file("include")
    program = c_program("app", f'char text[] = "{text}"; int main(void) {{ return 0; }}', *flags)
    (warning,) = record_unharmed("env", program).warnings
    assert advice in warning


@pytest.mark.parametrize(
    ("system", "advice"), [("linux", "without a C compiler"), ("darwin", "only on Linux")]
)
def test_an_install_without_the_shim_is_explained(record, monkeypatch, system, advice):
    for module in (preload, recording):
        monkeypatch.setattr(module, "find_shim", lambda: None)
    monkeypatch.setattr(preload, "sys", type(sys)("sys"))
    preload.sys.platform = system
    recorded = record("sh", "-c", "echo $LD_PRELOAD")
    assert recorded.out.strip() == os.environ.get("LD_PRELOAD", "")
    assert advice in recorded.warnings[0]
