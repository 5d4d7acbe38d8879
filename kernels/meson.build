# Kernels see kernel.h and nothing else of attncheck.
plugin = {'name_prefix': '', 'gnu_symbol_visibility': 'hidden', 'include_directories': public}

shared_module('example', 'example/example.c', dependencies: libm, kwargs: plugin)

cpu_core = static_library('cpu-core',
  'cpu/arithmetic.c', 'cpu/backward.c', 'cpu/describe.c', 'cpu/dropout.c', 'cpu/forward.c',
  'cpu/head.c', 'cpu/scores.c',
  include_directories: public, dependencies: [libm, openblas], gnu_symbol_visibility: 'hidden')
cpu = declare_dependency(link_with: cpu_core, include_directories: 'cpu',
  dependencies: [libm, openblas])
shared_module('cpu', 'cpu/plugin.c', dependencies: cpu, kwargs: plugin)
