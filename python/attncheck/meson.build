in_package = {'install': true, 'install_dir': package_folder}
configure_file(input: '_native.py', output: '_native.py', kwargs: in_package,
  configuration: {'VERSION': meson.project_version(), 'BUNDLE': wheel ? 'native' : '../..'})
foreach name : ['py.typed', '__init__.py', '__main__.py', '_abi.py', '_batch.py', '_boot.py', '_bridge.py',
    '_buffers.py', '_calls.py', '_devices.py', '_doctor.py', '_dynamo.py', '_frameworks.py', '_kernel.py',
    '_loader.py', '_merge.py', '_passes.py', '_problem.py', '_scales.py', '_recorder.py', '_suite.py',
    '_model.py', '_model_cache.py', '_model_call.py', '_model_config.py', '_model_hooks.py',
    '_model_masks.py', '_model_rounding.py', '_model_verdicts.py',
    '_mods.py', '_ragged.py', '_request.py', '_tensor_files.py',
    '_torch_recorder.py', '_triton.py', '_worker.py']
  import('fs').copyfile(name, kwargs: in_package)
endforeach
custom_target(output: 'tables.json', capture: true, build_by_default: true, kwargs: in_package,
  command: executable('print-tables', 'tables.c', dependencies: core))
subdir('adapters')
subdir('signatures')
