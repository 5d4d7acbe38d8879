foreach name : ['core', 'models', 'sharded', 'smoke', 'wan-ci']
  import('fs').copyfile(name + '.yaml', install: wheel, install_dir: bundle_folder / 'cases/suites')
endforeach
