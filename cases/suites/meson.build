foreach name : ['core', 'models', 'smoke']
  import('fs').copyfile(name + '.yaml')
endforeach
