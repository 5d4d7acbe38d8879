foreach name : ['__init__', 'cublas', 'engine_batch', 'ggml_cpu', 'jax_nn', 'jax_pallas', 'jax_splash',
    'onnx_attention', 'onnx_gqa', 'openvino_paged', 'sdpa_lse', 'torch_eager',
    'torch_flex', 'torch_sdpa', 'vllm_cpu']
  import('fs').copyfile(name + '.py', install: true, install_dir: package_folder / 'adapters')
endforeach
