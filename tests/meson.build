unit_sources = files(
  'unit/support.c', 'unit/test_case.c', 'unit/test_dtype.c', 'unit/test_fill.c',
  'unit/test_gates.c', 'unit/test_library.c', 'unit/test_normalise.c', 'unit/test_process.c',
  'unit/test_profile.c', 'unit/test_properties.c',
  'unit/test_reference.c', 'unit/test_sample.c', 'unit/test_storage.c', 'unit/test_sweep.c',
  'unit/test_mistake.c', 'unit/test_tables.c',
  'unit/test_machine.c', 'unit/test_unit.c', '../harness/worker/mirror.c')
unit_dependencies = [core, criterion]
if mpi.found()
  unit_sources += files('unit/test_strategy.c') + strategy_sources
  unit_dependencies += with_mpi
endif
executable('unit', unit_sources, link_with: [libattncheck, matrix_units],
  dependencies: unit_dependencies,
  c_args: ['-DFROZEN_FOLDER="@0@"'.format(meson.project_source_root() / 'golden/frozen'),
    '-DSUITES_FOLDER="@0@"'.format(meson.project_source_root() / 'cases/suites')])

private = {'install': false}
shared_module('unruly', 'kernels/unruly.c', dependencies: cpu, kwargs: plugin + private)
if is_variable('emulator')
  shared_module('unruly-device', 'kernels/unruly_device.cpp', link_with: emulator,
    kwargs: plugin + as_cpp + private)
endif

# They are always compiled, so that they keep up with the code.
foreach name : ['ids', 'suites']
  build_target('fuzz-' + name, 'fuzz' / name + '.c', dependencies: core,
    target_type: get_option('fuzz') ? 'executable' : 'static_library',
    link_args: get_option('fuzz') ? '-fsanitize=fuzzer' : [])
endforeach
