# Kernels see kernel.h and nothing else of attncheck.
in_kernels = {'install': wheel, 'install_dir': bundle_folder / 'kernels'}
plugin = in_kernels + {'name_prefix': '', 'gnu_symbol_visibility': 'hidden',
  'include_directories': public}

shared_module('example', 'example/example.c', dependencies: libm, kwargs: plugin)

cpu_core = static_library('cpu-core',
  'cpu/arithmetic.c', 'cpu/backward.c', 'cpu/describe.c', 'cpu/dropout.c', 'cpu/forward.c',
  'cpu/head.c', 'cpu/scores.c',
  include_directories: public, dependencies: [libm, openblas], gnu_symbol_visibility: 'hidden')
cpu = declare_dependency(link_with: cpu_core, include_directories: 'cpu',
  dependencies: [libm, openblas])
shared_module('cpu', 'cpu/plugin.c', dependencies: cpu, kwargs: plugin)

faults = static_library('fault-catalogue',
  'faults/catalogue.c', 'faults/conduct.c', 'faults/masks.c', 'faults/memory.c',
  'faults/precision.c', 'faults/scores.c', 'faults/softmax.c',
  include_directories: public, dependencies: cpu, gnu_symbol_visibility: 'hidden')
shared_module('faults', 'faults/plugin.c', link_with: faults, dependencies: cpu, kwargs: plugin)
custom_target(output: 'faults.tsv', capture: true, build_by_default: true, kwargs: in_kernels,
  command: executable('list-faults', 'faults/list.c',
    link_with: faults, include_directories: public, dependencies: cpu))
