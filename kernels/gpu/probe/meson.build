# The program that says which model of a matrix unit a device matches, and its device libraries.
# They are for scripts/gpu-check, and are not installed.
models = include_directories('../../simulated')
executable('probe', 'inputs.c', 'main.c', 'verdict.c', link_with: matrix_units,
  include_directories: [public, models], dependencies: [libm, libdl])

for_probe = {'input': 'device.cu', 'build_by_default': true}
if nvcc.found()
  flags = []
  foreach target : get_option('nvidia_targets')
    # wgmma needs sm_90a, whose PTX no later device can compile.
    exact = target == 'sm_90' ? 'sm_90a' : target
    flags += ['-gencode=arch=@0@,code=@1@'.format(exact.replace('sm_', 'compute_'), exact),
      '-gencode=arch=@0@,code=@0@'.format(target.replace('sm_', 'compute_'))]
  endforeach
  custom_target('probe-cuda', output: 'cuda.so', depfile: 'cuda.d', kwargs: for_probe,
    command: [nvcc_command, flags])
endif
if hipcc.found()
  custom_target('probe-hip', output: 'hip.so', depfile: 'hip.d', kwargs: for_probe,
    command: hipcc_command)
endif

if is_variable('emulator')
  foreach name, defines : emulated_platforms
    shared_module('probe-' + name, 'emulated.cpp', cpp_args: defines, name_prefix: '',
      link_with: [emulator, matrix_units],
      kwargs: as_cpp + {'include_directories': as_cpp['include_directories'] + [models]})
  endforeach
endif
