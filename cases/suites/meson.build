foreach name : ['core', 'long', 'models', 'serving', 'sharded', 'smoke', 'wan-ci']
  import('fs').copyfile(name + '.yaml', install: true, install_dir: bundle_folder / 'cases/suites')
endforeach
