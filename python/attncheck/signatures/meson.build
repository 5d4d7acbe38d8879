foreach name : ['__init__', 'base', 'flash', 'inferred', 'rehearsal', 'sdpa', 'starter', 'trial']
  import('fs').copyfile(name + '.py', install: true, install_dir: package_folder / 'signatures')
endforeach
