project('attncheck', 'c', version: '0.1.0', license: 'MIT', meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=3', 'optimization=3', 'debug=true',
    'pkgconfig.relocatable=true'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DAC_VERSION="@0@"'.format(meson.project_version()),
  # A fused multiply-add would give the fills other bits on other processors.
  '-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math', '-fopenmp-simd',
  '-Wshadow', '-Wmissing-prototypes', '-Wvla', '-Wformat=2', '-Wno-format-nonliteral',
  language: 'c')
# Clang warns of each `omp simd` loop that it leaves scalar, which changes only its speed.
add_project_arguments(cc.get_supported_arguments('-Wno-pass-failed'), language: 'c')

libm = cc.find_library('m')
glib = dependency('glib-2.0', version: '>=2.70', include_type: 'system')
openblas = dependency('openblas', include_type: 'system')
libdl = dependency('dl')
xxhash = dependency('libxxhash', include_type: 'system')
libraries = [libm, libdl, glib, openblas,
  dependency('hdf5', method: 'pkg-config', include_type: 'system'),
  dependency('jansson'), dependency('liblzf', include_type: 'system'), xxhash,
  dependency('mpfr'), dependency('yaml-0.1')]
cc.has_header('Random123/philox.h', required: true)

public = include_directories('include')
internal = include_directories('.', 'include')

# Whatever a golden's contents depend on. Their digest is part of each cache key.
golden_sources = files(
  'base/digest.c', 'base/dtype.c', 'base/parallel.c', 'base/progress.c',
  'base/relay.c', 'base/vector.c',
  'cases/case.c', 'cases/earlier.c', 'cases/extras.c', 'cases/fill.c', 'cases/inputs.c',
  'cases/lists.c', 'cases/mesh.c', 'cases/nan.c',
  'cases/random.c', 'cases/rows.c', 'cases/rules.c', 'cases/sample.c', 'cases/scaling.c',
  'cases/sharing.c', 'cases/tensors.c',
  'reference/exact/block.c', 'reference/exact/float64.c', 'reference/exact/multiprecision.c',
  'reference/exact/products.c', 'reference/exact/scores.c', 'reference/exact/tile.c',
  'reference/budget/accuracy.c', 'reference/budget/clusters.c', 'reference/budget/emulation.c',
  'reference/budget/emulation_weights.c',
  'reference/budget/model.c', 'reference/budget/model_backward.c', 'reference/budget/model_bias.c',
  'reference/budget/model_forward.c', 'reference/budget/model_gain.c',
  'reference/budget/model_merge.c', 'reference/budget/model_operands.c',
  'reference/budget/model_rounding.c',
  'reference/budget/model_scores.c', 'reference/budget/model_short_sum.c',
  'reference/budget/operands.c', 'reference/budget/precision.c', 'reference/budget/quantizer.c',
  'reference/budget/recipes.c',
  'reference/nan_reach.c', 'reference/spot_check.c', 'reference/sweep.c', 'reference/truth.c',
  'reference/work.c',
  'golden/golden.c', 'golden/layout.c', 'golden/sampled.c')
source_digest = custom_target(output: 'source_digest.h', depfile: 'source_digest.d',
  input: golden_sources,
  command: [files('scripts/source-digest'), '@OUTPUT@', '@DEPFILE@', '@SOURCE_ROOT@', '@INPUT@'])

features = custom_target(output: 'features.def', capture: true, input: 'include/attncheck/kernel.h',
  command: [files('scripts/name-features'), '@INPUT@'])

page_assets = custom_target(output: 'page_assets.h', capture: true,
  input: ['reports/page.css', 'reports/page.js'], command: [files('scripts/embed'), '@INPUT@'])

# The command finds what is bundled from where it is, and so does the Python package. In the build
# folder and an installation, the package is under the command; in a wheel, it is the other way up.
wheel = get_option('wheel')
if wheel
  package_folder = import('python').find_installation(pure: false).get_install_dir() / 'attncheck'
  bundle_folder = package_folder / 'native'
else
  bundle_folder = get_option('libdir') / 'attncheck'
  package_folder = bundle_folder / 'python/attncheck'
endif
bundled = {'install': true, 'install_dir': bundle_folder}

core = declare_dependency(include_directories: internal, dependencies: libraries, sources: features,
  link_with: static_library('attncheck-core', golden_sources, source_digest, page_assets, features,
    'base/cgroup.c', 'base/error.c', 'base/memory.c', 'base/text.c', 'base/yaml_file.c',
    'cases/corner.c', 'cases/draw.c', 'cases/profile.c', 'cases/simplify.c', 'cases/suite.c',
    'golden/cache.c', 'golden/capture.c', 'golden/dataset.c', 'golden/h5_read.c',
    'golden/h5_write.c', 'golden/source.c', 'golden/strays.c',
    'harness/judge/blind_spot.c', 'harness/judge/cause.c', 'harness/judge/classify.c',
    'harness/judge/compare.c', 'harness/judge/corners.c', 'harness/judge/dropout.c',
    'harness/judge/gates.c', 'harness/judge/heat_map.c', 'harness/judge/normalise.c',
    'harness/judge/sampling.c', 'harness/judge/scan.c', 'harness/judge/verdict.c',
    'harness/exec/appended.c', 'harness/exec/derived.c',
    'harness/exec/bundle.c', 'harness/exec/launch.c', 'harness/exec/problem.c',
    'harness/exec/process.c', 'harness/exec/procfs.c',
    'harness/exec/protocol.c', 'harness/exec/ranks.c',
    'harness/exec/reruns.c', 'harness/exec/runner.c', 'harness/exec/shard.c',
    'harness/exec/launcher.c', 'harness/exec/storage.c',
    'harness/diagnose/counts.c', 'harness/diagnose/curves.c', 'harness/diagnose/diagnosis.c',
    'harness/diagnose/edges.c', 'harness/diagnose/factors.c', 'harness/diagnose/formats.c',
    'harness/diagnose/gradients.c', 'harness/diagnose/head.c', 'harness/diagnose/indices.c',
    'harness/diagnose/masks.c', 'harness/diagnose/model.c', 'harness/diagnose/nouns.c',
    'harness/diagnose/outputs.c', 'harness/diagnose/patterns.c', 'harness/diagnose/places.c',
    'harness/diagnose/rounding.c', 'harness/diagnose/runs.c', 'harness/diagnose/scene.c',
    'harness/diagnose/scores.c', 'harness/diagnose/search.c', 'harness/diagnose/softmax.c',
    'harness/diagnose/stale.c', 'harness/diagnose/storage.c', 'harness/diagnose/strides.c',
    'harness/diagnose/sums.c', 'harness/diagnose/table.c', 'harness/diagnose/terms.c',
    'harness/diagnose/tiles.c', 'harness/diagnose/verify.c', 'harness/diagnose/weights.c',
    'harness/fit/axes.c', 'harness/fit/cover.c', 'harness/fit/domain.c', 'harness/fit/fitting.c',
    'harness/fit/goals.c', 'harness/fit/scenarios.c', 'harness/fit/serving.c',
    'harness/fit/slot.c', 'harness/fit/suites.c',
    'harness/policy/audit.c', 'harness/policy/baseline.c', 'harness/policy/known.c',
    'harness/policy/qualification.c', 'harness/policy/scope.c',
    'harness/session/collector.c', 'harness/session/declaration.c', 'harness/session/identity.c',
    'harness/session/jobs.c', 'harness/session/kept_outputs.c', 'harness/session/lacks.c',
    'harness/session/machine.c', 'harness/session/parts.c', 'harness/session/qualify_by_files.c',
    'harness/session/from_python.c',
    'harness/session/recording.c', 'harness/session/reporter.c', 'harness/session/saved_outputs.c',
    'harness/session/selection.c', 'harness/session/session.c', 'harness/session/soak.c',
    'harness/session/split.c',
    'harness/explain/alike.c', 'harness/explain/boundary.c', 'harness/explain/clauses.c',
    'harness/explain/declarations.c', 'harness/explain/inquiry.c', 'harness/explain/neighbours.c',
    'harness/explain/probe.c', 'harness/explain/reduce.c', 'harness/explain/shrink.c',
    'harness/explain/similarity.c', 'harness/explain/suspects.c', 'harness/explain/trial.c',
    'harness/explain/trigger.c', 'harness/explain/variants.c', 'harness/explain/changes.c',
    'harness/selftest/candidate.c', 'harness/selftest/like.c', 'harness/selftest/matrix.c',
    'harness/selftest/other_rules.c',
    'reports/blind_spots.c', 'reports/changes.c', 'reports/coverage.c', 'reports/failures.c',
    'reports/diagnoses.c', 'reports/html.c', 'reports/junit.c',
    'reports/markdown.c', 'reports/package.c', 'reports/record.c', 'reports/results.c',
    'reports/statement.c', 'reports/summary.c', 'reports/times.c', 'reports/traits.c',
    c_args: '-DAC_PYTHON_PACKAGE="@0@"'.format(wheel ? '../' : 'python/attncheck/'),
    include_directories: internal, dependencies: libraries))

executable('attncheck',
  'harness/cli/bridge.c', 'harness/cli/check.c', 'harness/cli/cli.c', 'harness/cli/completion.c',
  'harness/cli/diff.c', 'harness/cli/doctor.c',
  'harness/cli/explain.c', 'harness/cli/golden.c', 'harness/cli/kernels.c', 'harness/cli/list.c',
  'harness/cli/main.c', 'harness/cli/merge.c', 'harness/cli/options.c', 'harness/cli/qualify.c',
  'harness/cli/run.c', 'harness/cli/selftest.c', 'harness/cli/shrink.c', 'harness/cli/terminal.c',
  'harness/cli/verify.c',
  dependencies: core, kwargs: bundled)

worker_sources = [features] + files('harness/worker/buffer.c', 'harness/worker/limits.c',
  'harness/worker/mirror.c',
  'harness/worker/plugin.c', 'harness/worker/serve.c', 'harness/worker/watch.c',
  'harness/worker/world.c')
worker = bundled + {'include_directories': internal,
  'dependencies': [libm, libdl, xxhash.partial_dependency(compile_args: true, includes: true)]}
executable('attncheck-worker', 'harness/worker/main.c', worker_sources, kwargs: worker)
executable('attncheck-rank', 'harness/worker/rank.c', kwargs: worker)
# The worker again, for Python to load. A sanitizer's runtime cannot be loaded that late.
shared_module('attncheck-worker', worker_sources, name_prefix: '', gnu_symbol_visibility: 'hidden',
  override_options: ['b_sanitize=none'], kwargs: worker)

subdir('cases/profiles')
subdir('cases/suites')
subdir('include/attncheck')
subdir('kernels')
subdir('python/attncheck')

if not wheel
  exports = meson.project_source_root() / 'harness/library.map'
  libattncheck = shared_library('attncheck', 'harness/library.c', dependencies: core,
    link_args: '-Wl,--version-script=' + exports, link_depends: exports, soversion: 1, install: true)
  import('pkgconfig').generate(libattncheck, description: 'Judges attention kernels')
  install_headers('include/attncheck/attncheck.h', 'include/attncheck/device.h',
    'include/attncheck/kernel.h', subdir: 'attncheck')
  install_man('docs/attncheck.1')
  install_subdir('docs', install_dir: get_option('datadir') / 'doc/attncheck', strip_directory: true,
    exclude_files: 'attncheck.1')
  # Relative, so that the prefix can be moved.
  way = run_command('realpath', '-ms', '--relative-to', get_option('prefix') / get_option('bindir'),
    get_option('prefix') / bundle_folder, check: true).stdout().strip()
  install_symlink('attncheck', pointing_to: way / 'attncheck', install_dir: get_option('bindir'))
endif

criterion = dependency('criterion', required: false, include_type: 'system')
if criterion.found() and not wheel
  subdir('tests')
endif
