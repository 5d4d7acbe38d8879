# Kernels see kernel.h and nothing else of attncheck.
in_kernels = {'install': true, 'install_dir': bundle_folder / 'kernels'}
plugin = in_kernels + {'name_prefix': '', 'gnu_symbol_visibility': 'hidden',
  'include_directories': public}

shared_module('example', 'example/example.c', dependencies: libm, kwargs: plugin)
subdir('example')

cpu_core = static_library('cpu-core',
  'cpu/append.c', 'cpu/arithmetic.c', 'cpu/backward.c', 'cpu/cache.c', 'cpu/describe.c',
  'cpu/dropout.c', 'cpu/forward.c', 'cpu/head.c', 'cpu/lists.c', 'cpu/scores.c', 'cpu/states.c',
  include_directories: public, dependencies: [libm, openblas], gnu_symbol_visibility: 'hidden')
cpu = declare_dependency(link_with: cpu_core, include_directories: 'cpu',
  dependencies: [libm, libdl, openblas])
shared_module('cpu', 'cpu/plugin.c', dependencies: cpu, kwargs: plugin)

faults = static_library('fault-catalogue',
  'faults/cache.c', 'faults/calls.c', 'faults/catalogue.c', 'faults/conduct.c', 'faults/lists.c',
  'faults/masks.c', 'faults/memory.c', 'faults/precision.c', 'faults/scores.c', 'faults/softmax.c',
  'faults/states.c',
  include_directories: public, dependencies: cpu, gnu_symbol_visibility: 'hidden')
shared_module('faults', 'faults/plugin.c', link_with: faults, dependencies: cpu, kwargs: plugin)

matrix_units = static_library('matrix-units', 'simulated/unit.c', include_directories: public,
  dependencies: libm, gnu_symbol_visibility: 'hidden')
shared_module('simulated',
  'simulated/backward.c', 'simulated/ck.c', 'simulated/efficient.c', 'simulated/flash.c',
  'simulated/flash2.c', 'simulated/flash3.c', 'simulated/flash4.c', 'simulated/forward.c',
  'simulated/head.c', 'simulated/instructions.c', 'simulated/plugin.c', 'simulated/products.c',
  link_with: matrix_units, dependencies: cpu, kwargs: plugin)
subdir('gpu')

listers = [executable('list-faults', 'faults/list.c',
  link_with: faults, include_directories: public, dependencies: cpu)]

mpi = dependency('', required: false)
if get_option('mpi').allowed()
  mpi = dependency('mpi', language: 'c', required: false, include_type: 'system')
endif
# Not every release of meson finds MPICH by that name.
if not mpi.found()
  mpi = dependency('mpich', required: get_option('mpi'), include_type: 'system')
  if mpi.found()
    # Its pkg-config file also lists the libraries that it uses itself, which may not be linkable.
    mpich_folder = mpi.get_variable(pkgconfig: 'libdir')
    mpi = declare_dependency(dependencies: mpi.partial_dependency(compile_args: true),
      link_args: ['-L' + mpich_folder, '-Wl,-rpath,' + mpich_folder, '-lmpich'])
  endif
endif
if mpi.found()
  strategy_sources = files('sharded/arrays.c', 'sharded/attend.c', 'sharded/decode.c',
    'sharded/local.c', 'sharded/ring.c', 'sharded/strategy.c', 'sharded/ulysses.c')
  with_mpi = declare_dependency(include_directories: [public, 'sharded'], dependencies: [libm, mpi])
  shared_module('sharded', 'sharded/plugin.c', strategy_sources, dependencies: with_mpi,
    kwargs: plugin)
  sharding_faults = static_library('sharding-faults', 'faults/sharding.c', strategy_sources,
    dependencies: with_mpi, gnu_symbol_visibility: 'hidden')
  shared_module('sharded-faults', 'faults/sharding_plugin.c', link_with: sharding_faults,
    dependencies: with_mpi, kwargs: plugin)
  listers += executable('list-sharding-faults', 'faults/sharding_list.c',
    link_with: sharding_faults, dependencies: with_mpi)
  shared_module('example-mpi', 'example/example_mpi.c', dependencies: with_mpi, kwargs: plugin)
endif

# Each is a command of its own, so that a cross build can run it in an emulator.
lists = []
foreach lister : listers
  lists += custom_target(output: lister.name() + '.tsv', capture: true, command: lister)
endforeach
custom_target(output: 'faults.tsv', capture: true, build_by_default: true, kwargs: in_kernels,
  input: lists, command: ['cat', '@INPUT@'])
