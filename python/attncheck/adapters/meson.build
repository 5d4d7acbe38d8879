foreach name : ['__init__', 'cublas', 'jax_nn', 'jax_pallas', 'jax_splash', 'onnx_attention',
    'sdpa_lse', 'torch_eager', 'torch_flex', 'torch_sdpa']
  import('fs').copyfile(name + '.py', install: true, install_dir: package_folder / 'adapters')
endforeach
