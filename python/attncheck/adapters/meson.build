foreach name : ['__init__', 'jax_nn', 'jax_pallas', 'jax_splash', 'onnx_attention', 'torch_eager',
    'torch_flex', 'torch_sdpa']
  import('fs').copyfile(name + '.py', install: true, install_dir: package_folder / 'adapters')
endforeach
