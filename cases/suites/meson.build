foreach name : ['core', 'models', 'smoke']
  import('fs').copyfile(name + '.yaml', install: wheel, install_dir: bundle_folder / 'cases/suites')
endforeach
