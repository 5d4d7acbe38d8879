# What a plugin is compiled with, in the folder that `attncheck --include-dir` prints.
foreach name : ['device.h', 'kernel.h']
  import('fs').copyfile(name, install: true, install_dir: bundle_folder / 'include/attncheck')
endforeach
