foreach name : ['__init__', 'cublas', 'cudnn_graph', 'engine_batch', 'flash_attention',
    'flashinfer_batch', 'ggml_cpu', 'jax_nn', 'jax_pallas', 'jax_splash', 'libraries',
    'onnx_attention', 'onnx_gqa', 'openvino_paged', 'sdpa_lse', 'torch_eager', 'torch_flex',
    'torch_sdpa', 'transformer_engine_dpa', 'vllm_cpu']
  import('fs').copyfile(name + '.py', install: true, install_dir: package_folder / 'adapters')
endforeach
