foreach name : ['core', 'smoke']
  import('fs').copyfile(name + '.yaml')
endforeach
