#include "harness/exec/bundle.h"

#include "base/text.h"

const ac_bundled_kernel ac_bundled_kernels[] = {
    {"example", "a plain loop, to copy when you write a plugin", .needs = NULL},
    {"cpu", "tiled online softmax that rounds as FlashAttention does", .needs = NULL},
    {"cuda", "tiled attention on an NVIDIA GPU", .needs = "the CUDA toolkit",
     .compiler = "nvcc -arch=native -Xcompiler -fPIC"},
    {"hip", "the same source on an AMD GPU", .needs = "hipcc", .compiler = "hipcc -fPIC"},
    {"cuda-emu", "cuda, emulated on the CPU", .needs = "g++"},
    {"hip-emu", "hip, emulated on the CPU", .needs = "g++"},
    {"sim:fa2-a100", "FlashAttention 2's arithmetic on an A100, simulated on the CPU",
     .needs = NULL},
    {"sim:fa3-h100", "FlashAttention 3's on an H100", .needs = NULL},
    {"sim:fa4-b200", "FlashAttention 4's on a B200", .needs = NULL},
    {"sim:efficient-a100", "that of PyTorch's memory-efficient kernel on an A100", .needs = NULL},
    {"sim:ck-mi200", "that of AMD's Composable Kernel on an MI200", .needs = NULL},
    {"sim:ck-mi300", "that of AMD's Composable Kernel on an MI300", .needs = NULL},
    {"torch:flash", "PyTorch's SDPA, flash backend", .adapter = "torch_sdpa.py:flash"},
    {"torch:math", "PyTorch's SDPA, math backend", .adapter = "torch_sdpa.py:math"},
    {"torch:efficient", "PyTorch's SDPA, memory-efficient backend (GPU)",
     .adapter = "torch_sdpa.py:efficient"},
    {"torch:cudnn", "PyTorch's SDPA, cuDNN backend (GPU)", .adapter = "torch_sdpa.py:cudnn"},
    {"torch:auto", "PyTorch's SDPA, with the backend that it chooses",
     .adapter = "torch_sdpa.py:auto"},
    {"torch:flex", "PyTorch's FlexAttention", .adapter = "torch_flex.py:flex"},
    {"torch:eager", "matmul, softmax and matmul, as models write them",
     .adapter = "torch_eager.py:eager"},
    {"flash-attn:2", "FlashAttention 2 (GPU)", .adapter = "flash_attention.py:two"},
    {"flash-attn:3", "FlashAttention 3 (GPU)", .adapter = "flash_attention.py:three"},
    {"flash-attn:4", "FlashAttention 4 (GPU)", .adapter = "flash_attention.py:four"},
    {"flashinfer", "FlashInfer's prefill and decode (GPU)",
     .adapter = "flashinfer_batch.py:attention"},
    {"cudnn", "cuDNN's attention, through its front end (GPU)",
     .adapter = "cudnn_graph.py:attention"},
    {"transformer-engine", "Transformer Engine's DotProductAttention (GPU)",
     .adapter = "transformer_engine_dpa.py:attention"},
    {"jax:nn", "jax.nn.dot_product_attention", .adapter = "jax_nn.py:nn"},
    {"jax:splash", "JAX's splash attention for TPUs; interpreted on a CPU",
     .adapter = "jax_splash.py:splash"},
    {"jax:pallas", "JAX's Pallas attention for GPUs; interpreted on a CPU",
     .adapter = "jax_pallas.py:pallas"},
    {"onnxruntime", "ONNX Runtime's Attention operator", .adapter = "onnx_attention.py:attention"},
    {"onnxruntime:gqa", "ONNX Runtime's GroupQueryAttention", .adapter = "onnx_gqa.py:gqa"},
    {"openvino", "OpenVINO's PagedAttention", .adapter = "openvino_paged.py:paged"},
    {"ggml", "ggml's flash attention for CPUs, as in llama.cpp",
     .adapter = "ggml_cpu.py:attention"},
    {"vllm", "vLLM's paged attention for x86 CPUs", .adapter = "vllm_cpu.py:attention"},
    {0},
};

char *ac_bundle_path(const char *folder, const char *name, const char *extension) {
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *home = g_path_get_dirname(program ? program : ".");
    g_autofree char *path = g_strconcat(home, "/", folder, name, extension, NULL);
    return g_canonicalize_filename(path, NULL);
}

char *ac_bundle_script(const char *name) {
    return ac_bundle_path(AC_PYTHON_PACKAGE, name, ".py");
}

GPtrArray *ac_bundle_faults(GError **error) {
    g_autofree char *path = ac_bundle_path("kernels/", "faults", ".tsv");
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, error))
        return NULL;
    GPtrArray *faults = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line && **line; line++)
        g_ptr_array_add(faults, g_strsplit(*line, "\t", -1));
    return faults;
}

static bool is_path(const char *spec) {
    return strpbrk(spec, "/.");
}

static int by_text(gconstpointer a, gconstpointer b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The names of a bundled folder's files, without their extensions, joined by commas. */
static char *names_in(const char *name_of_folder) {
    g_autofree char *folder = ac_bundle_path(name_of_folder, "", "");
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; dir && (name = g_dir_read_name(dir));)
        g_ptr_array_add(names, g_strndup(name, strcspn(name, ".")));
    g_ptr_array_sort(names, by_text);
    g_ptr_array_add(names, NULL);
    return g_strjoinv(", ", (char **)names->pdata);
}

char *ac_bundle_suites(void) {
    g_autofree char *fixed = names_in("cases/suites");
    return g_strconcat("auto, auto-full, auto-few, ", fixed, NULL);
}

char *ac_bundle_profiles(void) {
    return names_in("cases/profiles");
}

char *ac_bundle_find_suite(const char *spec, GError **error) {
    g_autofree char *path =
        is_path(spec) ? g_strdup(spec) : ac_bundle_path("cases/suites/", spec, ".yaml");
    if (is_path(spec) || g_file_test(path, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&path);
    g_autofree char *list = ac_bundle_suites();
    ac_fail(error, AC_EXIT_USAGE, "no suite is called '%s'; give a YAML file, or one of: %s", spec,
            list);
    return NULL;
}

char *ac_bundle_find_profile(const char *name, GError **error) {
    /* A bare name keeps its meaning when there are later versions. */
    const bool versioned = *name && g_ascii_isdigit(name[strlen(name) - 1]);
    g_autofree char *path =
        ac_bundle_path("cases/profiles/", name, versioned ? ".yaml" : "-1.yaml");
    if (!is_path(name) && g_file_test(path, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&path);
    g_autofree char *list = ac_bundle_profiles();
    ac_fail(error, AC_EXIT_USAGE, "no profile is called '%s'; this release has: %s", name, list);
    return NULL;
}

bool ac_bundle_is_module(const char *spec) {
    return g_regex_match_simple("^(?!sim:)[\\w.]+(?<!\\.py):[\\w.]+(?<!\\.so)$", spec, G_REGEX_RAW,
                                0) &&
           !g_file_test(spec, G_FILE_TEST_EXISTS);
}

static void say_how_to_build(const ac_bundled_kernel *k, GError **error) {
    g_autofree char *source = ac_bundle_path("kernels/gpu/source/", "attention", ".cu");
    g_autofree char *include = ac_bundle_path("", "include", "");
    g_autoptr(GString) how = g_string_new("build attncheck again");
    if (k->compiler && g_file_test(source, G_FILE_TEST_EXISTS)) {
        g_string_printf(how,
                        "give --kernel ./%s.so after this: %s -O2 -std=c++17 -shared -o %s.so -I",
                        k->name, k->compiler, k->name);
        ac_append_shell_word(how, include);
        ac_append_shell_word(how, source);
    }
    ac_fail(error, AC_EXIT_UNTESTED, "%s was not built: install %s, and %s", k->name, k->needs,
            how->str);
}

char *ac_bundle_find_kernel(const char *spec, GError **error) {
    if (g_str_has_prefix(spec, "fault:"))
        return ac_bundle_path("kernels/",
                              g_str_has_prefix(spec, AC_SHARDING_FAULT) ? "cpu" : "faults", ".so");
    for (const ac_bundled_kernel *k = ac_bundled_kernels; k->name; k++) {
        if (strcmp(spec, k->name) != 0)
            continue;
        if (k->adapter)
            return ac_bundle_path(AC_PYTHON_PACKAGE, "adapters/", k->adapter);
        if (g_str_has_prefix(spec, "sim:"))
            return ac_bundle_path("kernels/", "simulated", ".so");
        g_autofree char *path = ac_bundle_path(k->needs ? "kernels/gpu/" : "kernels/", spec, ".so");
        if (!k->needs || g_file_test(path, G_FILE_TEST_EXISTS))
            return g_steal_pointer(&path);
        say_how_to_build(k, error);
        return NULL;
    }
    if (ac_bundle_is_module(spec))
        return g_strdup(spec);
    if (is_path(spec))
        return g_canonicalize_filename(spec, NULL);
    ac_fail(error, AC_EXIT_USAGE,
            "no kernel is called '%s'; give the path of a .so, file.py:name or module:name, or "
            "see `attncheck kernels`",
            spec);
    return NULL;
}
