foreach name : ['context-parallel-1', 'inference-1', 'training-1',
                'context-parallel-2', 'inference-2', 'training-2']
  import('fs').copyfile(name + '.yaml', install: true, install_dir: bundle_folder / 'cases/profiles')
endforeach
