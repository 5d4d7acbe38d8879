# One source, built for each device whose toolkit is here, and for the emulator.
device_source = files('attention.cu')
include_flag = '-I' + meson.project_source_root() / 'include'
in_gpu = {'install': true, 'install_dir': bundle_folder / 'kernels/gpu'}
on_device = in_gpu + {'input': device_source, 'build_by_default': true}

# A wheel is built without either toolkit, so its user compiles the kernel for the device at hand.
install_data(device_source, 'backward.cuh', 'common.cuh', 'decode.cuh', 'forward.cuh',
  'forward_mma.cuh', 'tiles.cuh', install_dir: bundle_folder / 'kernels/gpu/source')

nvcc = find_program(get_option('nvcc'), required: get_option('cuda'))
if nvcc.found()
  nvcc_command = [nvcc, '-O2', '-std=c++17', '-shared', '-Xcompiler', '-fPIC', '-cudart', 'static',
    get_option('werror') ? ['-Werror', 'all-warnings'] : [], include_flag,
    '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@']
  flags = []
  foreach target : get_option('nvidia_targets')
    # With its PTX too, which a newer device can compile.
    flags += '-gencode=arch=@0@,code=[@0@,@1@]'.format(target.replace('sm_', 'compute_'), target)
  endforeach
  # Meson's own CUDA support misses changes to headers, and links the shared runtime.
  custom_target(output: 'cuda.so', depfile: 'cuda.d', kwargs: on_device,
    command: [nvcc_command, flags])
endif

hipcc = find_program(get_option('hipcc'), required: get_option('hip'))
if hipcc.found()
  flags = get_option('werror') ? ['-Werror'] : []
  foreach target : get_option('amd_targets')
    flags += '--offload-arch=' + target
  endforeach
  hipcc_command = [hipcc, '-O2', '-std=c++17', '-shared', '-fPIC', flags, include_flag,
    '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@']
  custom_target(output: 'hip.so', depfile: 'hip.d', kwargs: on_device, command: hipcc_command)
endif

if add_languages('cpp', native: false, required: false)
  as_cpp = {'include_directories': [public, include_directories('emulator')],
    'gnu_symbol_visibility': 'hidden', 'override_options': ['cpp_std=c++17']}
  emulator = static_library('emulator',
    'emulator/matrix.cpp', 'emulator/memory.cpp', 'emulator/threads.cpp', kwargs: as_cpp)
  emulated_platforms = {'cuda-emu': [], 'hip-emu': ['-D__HIP_PLATFORM_AMD__']}
  foreach name, defines : emulated_platforms
    shared_module(name, 'emulated.cpp', cpp_args: ['-Wno-unknown-pragmas'] + defines,
      link_with: emulator, kwargs: plugin + as_cpp + in_gpu)
  endforeach
endif

if not wheel
  subdir('probe')
endif
