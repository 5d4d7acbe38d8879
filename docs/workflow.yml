# For a repository that has attncheck as a submodule, and its plugin in kernel.c.
name: attention
on: [push, pull_request]

jobs:
  attncheck:
    runs-on: ubuntu-latest
    container: debian:12
    env:
      ATTNCHECK_CACHE: /tmp/goldens
    steps:
      - name: Install git, for the submodule
        run: apt-get update && apt-get install -y git
      - uses: actions/checkout@v4
        with:
          submodules: true
      - name: Install attncheck
        run: attncheck/scripts/install /usr/local
      # A stale golden is never used, so the key only decides when the folder is saved again.
      - uses: actions/cache@v4
        with:
          path: /tmp/goldens
          key: goldens-${{ hashFiles('attncheck/base/**', 'attncheck/cases/**', 'attncheck/golden/**', 'attncheck/reference/**') }}
      - name: Build the plugin
        run: cc -O2 -shared -fPIC -I attncheck/include kernel.c -o kernel.so -lm
      - name: Judge it
        run: attncheck run --kernel ./kernel.so --out results
      - name: Show the summary
        if: always()
        run: cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: attncheck-results
          path: results
