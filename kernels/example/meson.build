# The sources that the manual says to copy, in the folder that `attncheck --examples-dir` prints.
foreach name : ['example.c', 'example.cu', 'example_mpi.c',
    '../../python/examples/jax_shard_map.py', '../../python/examples/torch_distributed.py',
    '../../python/examples/triton_attention.py']
  import('fs').copyfile(name, install: true, install_dir: bundle_folder / 'kernels/example')
endforeach
