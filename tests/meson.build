executable('unit',
  'unit/support.c', 'unit/test_case.c', 'unit/test_dtype.c', 'unit/test_fill.c',
  'unit/test_gates.c', 'unit/test_reference.c', 'unit/test_storage.c',
  c_args: '-DFROZEN_FOLDER="@0@"'.format(meson.project_source_root() / 'golden/frozen'),
  dependencies: [core, criterion])

shared_module('unruly', 'kernels/unruly.c', dependencies: cpu, kwargs: plugin)
if is_variable('emulator')
  shared_module('unruly-device', 'kernels/unruly_device.cpp', link_with: emulator,
    kwargs: plugin + as_cpp)
endif
